"""Each thread's latest unpacked matrix operands. Several instructions, and several waves, mostly use the same one.

An operand is known by its packed bits, so nothing has to be told when a register changes.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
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


class _OfThread(threading.local):
    def __init__(self) -> None:
        self._bytes = np.zeros(2 * _SIDE_BYTES + ALIGNMENT, np.uint8)
        self.address = aligned(self._bytes.ctypes.data)


OPERAND_CACHE = _OfThread()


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
    tag = int.from_bytes(hashlib.sha256(function.name.encode()).digest()[:8])
    lanes = len(words[0])
    short_hash = (words[0][0] + 3 * words[0][lanes // 2 + 1] + 5 * words[-1][lanes - 1]).astype(np.uint32)

    matches = pack_mask(function.load(start, np.uint32, _SLOTS) == short_hash)
    misses = function.load(start + _MISSES, np.uint32)
    number = np.where(matches != 0, trailing_zeros(matches), misses % _SLOTS).astype(np.uint64)
    slot = start + _FIRST_SLOT + number * _SLOT_BYTES
    is_stale = Variable(function, (matches == 0) | (function.load(slot, np.uint64) != tag))
    with function.when(~is_stale.get()):
        flips = (function.load(slot + at, word.dtype, len(word)) ^ word for at, word in zip(places, words, strict=True))
        is_stale.set(np.any(reduce(np.bitwise_or, flips) != 0))
    with function.when(is_stale.get()):
        function.store(start + _MISSES, misses + 1)
        function.store(start + 4 * number, short_hash)
        function.store(slot, function.constant(tag, np.uint64))
        for at, word in zip(places, words, strict=True):
            function.store(slot + at, word)
        function.store(slot + _RESULT, unpack(slot + _PACKED, slot + unpacked).astype(np.uint8))
    return slot + _PACKED, slot + unpacked, function.load(slot + _RESULT, np.uint8) != 0
