"""Each thread's latest unpacked matrix operands, and its latest results.

Several instructions, and several waves, mostly use the same operand. Where a tile is too small for all waves, they even
compute the same result. Both are known by all their input bits, so nothing has to be told when a register changes.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np

from emu.machine.state import ALIGNMENT, aligned
from emu.native.function import Function, Variable
from emu.native.lanes import Lanes, bits, pack_mask, trailing_zeros

_SLOTS = 8
_SLOT_BYTES = (41 << 10) + 5 * ALIGNMENT  # odd, so that slots spread over the host's cache
# A side, which is A or B, has a short hash for each slot, the number of misses so far, and then the slots.
_MISSES, _FIRST_SLOT = 4 * _SLOTS, aligned(4 * _SLOTS + 4)
_SIDE_BYTES = _FIRST_SLOT + _SLOTS * _SLOT_BYTES
# A slot has the tag of its handler, what `unpack` returned, the packed operand, and then the unpacked one.
_RESULT, _PACKED = 8, ALIGNMENT

# After both sides come results: for each statement a credit, then the hashes of recent inputs with their slots, the
# number of results so far, and the slots. Each of these has a tag, A and B, C, and then D.
_RESULTS, _STATEMENTS, _HASHES, _RESULT_SLOTS = 2 * _SIDE_BYTES, 512, 512, 32
_RESULT_BYTES = (26 << 10) + 3 * ALIGNMENT
_COUNT = _STATEMENTS + 8 * _HASHES
_FIRST_RESULT = aligned(_COUNT + 4)
_RESULTS_BYTES = _FIRST_RESULT + _RESULT_SLOTS * _RESULT_BYTES
_CREDIT = 16  # how many more results a statement keeps once it has met the same inputs twice


class _OfThread(threading.local):
    def __init__(self) -> None:
        self._bytes = np.zeros(_RESULTS + _RESULTS_BYTES + ALIGNMENT, np.uint8)
        self.address = aligned(self._bytes.ctypes.data)


OPERAND_CACHE = _OfThread()


def _tag_of(function: Function) -> int:
    return int.from_bytes(hashlib.sha256(function.name.encode()).digest()[:8])


def _short_hash(words: Sequence[Lanes]) -> Lanes:
    """Of a few lanes. It only says where to look."""
    lanes = len(words[0])
    return (words[0][0] + 3 * words[0][lanes // 2 + 1] + 5 * words[-1][lanes - 1]).astype(np.uint32)


def _differ(slot: Lanes, places: Sequence[int], words: Sequence[Lanes]) -> Lanes:
    load = slot.function.load
    flips = (load(slot + at, word.dtype, len(word)) ^ word for at, word in zip(places, words, strict=True))
    return np.any(reduce(np.bitwise_or, flips) != 0)


@contextmanager
def computed_once(
    cache: Lanes, statement: Lanes, a: Sequence[Lanes], b: Sequence[Lanes], totals: Lanes, size: int
) -> Iterator[None]:
    """The block turns the `size` bytes at `totals` from C into D. It is skipped if another wave has just done the same.

    Keeping a result takes time, so only statements that have been seen to repeat their inputs do.
    """
    function, start = cache.function, cache + _RESULTS
    left, right = ([bits(function.lift(vector)) for vector in side] for side in (a, b))
    words, tag = [*left, *right], _tag_of(function)
    *places, c = np.cumsum([ALIGNMENT, *(len(word) * word.dtype.itemsize for word in words)]).tolist()
    assert c + 2 * size <= _RESULT_BYTES
    short_hash = (_short_hash(left) + 7 * _short_hash(right) + function.load(totals + 4, np.uint32)) * 0x9E3779B1
    credit, seen = start + statement % _STATEMENTS, start + _STATEMENTS + 8 * (short_hash >> 16 & (_HASHES - 1))

    def slot_at(number: Lanes) -> Lanes:
        return start + _FIRST_RESULT + number.astype(np.uint64) * _RESULT_BYTES

    is_new = Variable(function, True)
    with function.when(function.load(seen, np.uint32) == short_hash):
        function.store(credit, function.constant(_CREDIT, np.uint8))
        slot = slot_at(function.load(seen + 4, np.uint32))
        with function.when((function.load(slot, np.uint64) == tag) & ~_differ(slot, places, words)):
            flips = Variable(function, np.zeros(16, np.uint32))
            with function.counting(size // 64) as line:
                old, new = (function.load(at + 64 * line, np.uint32, 16) for at in (slot + c, totals))
                flips.set(flips.get() | (old ^ new))
            is_new.set(np.any(flips.get() != 0))
            with function.when(~is_new.get()):
                function.copy(totals, slot + c + size, size)
    with function.when(is_new.get()):
        count, keeps = function.load(start + _COUNT, np.uint32), function.load(credit, np.uint8) != 0
        slot = slot_at(count % _RESULT_SLOTS)
        function.store(seen, short_hash)
        with function.when(keeps):
            function.store(credit, function.load(credit, np.uint8) - 1)
            function.store(start + _COUNT, count + 1)
            function.store(seen + 4, count % _RESULT_SLOTS)
            for at, word in zip((0, *places), (function.constant(tag, np.uint64), *words), strict=True):
                function.store(slot + at, word)
            function.copy(slot + c, totals, size)
        yield
        with function.when(keeps):
            function.copy(slot + c + size, totals, size)


def unpacked_once(
    function: Function,
    cache: Lanes,
    side: int,
    vectors: Sequence[Lanes],
    size: int,
    unpack: Callable[[Lanes, Lanes], Lanes],
) -> tuple[Lanes, Lanes, Lanes]:
    """The address of a copy of `vectors`, that of `size` bytes made from them, and a flag.

    `unpack` gets the two addresses, and returns the flag.
    """
    words, start = [bits(function.lift(vector)) for vector in vectors], cache + side * _SIDE_BYTES
    *places, unpacked = np.cumsum([_PACKED, *(len(word) * word.dtype.itemsize for word in words)]).tolist()
    assert unpacked + size <= _SLOT_BYTES
    tag, short_hash = _tag_of(function), _short_hash(words)

    matches = pack_mask(function.load(start, np.uint32, _SLOTS) == short_hash)
    misses = function.load(start + _MISSES, np.uint32)
    number = np.where(matches != 0, trailing_zeros(matches), misses % _SLOTS).astype(np.uint64)
    slot = start + _FIRST_SLOT + number * _SLOT_BYTES
    is_stale = Variable(function, (matches == 0) | (function.load(slot, np.uint64) != tag))
    with function.when(~is_stale.get()):
        is_stale.set(_differ(slot, places, words))
    with function.when(is_stale.get()):
        function.store(start + _MISSES, misses + 1)
        function.store(start + 4 * number, short_hash)
        function.store(slot, function.constant(tag, np.uint64))
        for at, word in zip(places, words, strict=True):
            function.store(slot + at, word)
        function.store(slot + _RESULT, unpack(slot + _PACKED, slot + unpacked).astype(np.uint8))
    return slot + _PACKED, slot + unpacked, function.load(slot + _RESULT, np.uint8) != 0
