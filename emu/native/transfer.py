"""Traced copies between memory and vectors of 32-bit words, with one address per lane."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from emu.native.function import Variable
from emu.native.lanes import Lanes, pack_mask, trailing_zeros
from emu.native.value import Value

# Copying lane by lane through a buffer beats the host's gather and scatter instructions, and is portable.
_UNROLLED = 8


class Displaced(Value):
    """Addresses that are known to be one uint64 `base` plus uint32 `offsets`."""

    def __init__(self, base: Lanes, offsets: Lanes) -> None:
        total = base + offsets
        super().__init__(total.function, total.name, total.dtype, total.lanes)
        self.base, self.offsets = self.function.lift(base), self.function.lift(offsets)


def displaced(base: Lanes, offsets: Lanes) -> Lanes:
    """`base + offsets`. Native code checks and follows narrow offsets more quickly than whole addresses."""
    return Displaced(base, offsets) if isinstance(base, Value) and offsets.dtype == np.uint32 else base + offsets


@contextmanager
def each_lane(mask: Lanes) -> Iterator[Lanes]:
    """Loops over the numbers of the lanes that are set, in rising order."""
    pending = Variable(mask.function, pack_mask(mask).astype(np.uint64))
    with mask.function.loop() as leave_if:
        remaining = pending.get()
        leave_if(remaining == 0)
        yield trailing_zeros(remaining)
        pending.set(remaining & (remaining - 1))


@contextmanager
def each_address(base: Lanes, offsets: Lanes, mask: Lanes) -> Iterator[tuple[Lanes, Lanes]]:
    """Loops over the lanes that are set, with `base` plus their offset."""
    listed = base.function.spill(offsets)
    with each_lane(mask) as lane:
        yield lane, base + base.function.load(listed + lane * offsets.dtype.itemsize, offsets.dtype)


def _copy_lanes(base: Lanes, offsets: Lanes, mask: Lanes, copy: Callable[[Lanes, Lanes], None]) -> None:
    function, is_partial, listed = base.function, np.any(~mask), base.function.spill(offsets)

    def copy_lane(lane: Lanes) -> None:
        copy(lane, base + function.load(listed + lane * offsets.dtype.itemsize, offsets.dtype))

    with function.when(is_partial), each_lane(mask) as lane:
        copy_lane(lane)
    with function.when(~is_partial), function.counting(len(offsets) // _UNROLLED) as run:
        for lane in range(_UNROLLED):
            copy_lane(run * _UNROLLED + lane)


def gather(base: Lanes, offsets: Lanes, mask: Lanes, size: int) -> list[Lanes]:
    """`size` bytes for each lane, zero-extended to whole words. Lanes that are not set hold anything."""
    function, count = base.function, len(offsets)
    staged = function.stack(count * size)
    source = Variable(function, base + offsets[0])
    with function.when(_is_scattered(offsets, mask, size)):
        source.set(staged)
        _copy_lanes(base, offsets, mask, lambda lane, address: function.copy(staged + lane * size, address, size))
    if size < 4:
        return [function.load(source.get(), f"u{size}", count).astype(np.uint32)]
    return _deinterleave(function.load(source.get(), np.uint32, count * size // 4), size // 4)


def scatter(base: Lanes, offsets: Lanes, mask: Lanes, size: int, words: Sequence[Lanes]) -> None:
    """Writes the low `size` bytes of each lane's words. Where lanes collide, the highest wins."""
    function = base.function
    staged = function.stack(len(offsets) * size)
    scattered = _is_scattered(offsets, mask, size)
    block = words[0].astype(f"u{size}") if size < 4 else _interleave(words)
    function.store(np.where(scattered, staged, base + offsets[0]), block)
    with function.when(scattered):
        _copy_lanes(base, offsets, mask, lambda lane, address: function.copy(address, staged + lane * size, size))


def update(base: Lanes, offsets: Lanes, mask: Lanes, combine: Callable[..., Lanes], operands: Sequence[Lanes]) -> Lanes:
    """Lane by lane, replaces memory with `combine(old, *operands)`. Returns the old values."""
    function, dtype, count = base.function, operands[0].dtype, len(offsets)
    listed, found = [function.spill(operand) for operand in operands], function.stack(count * dtype.itemsize)
    is_scattered = _is_scattered(offsets, mask, dtype.itemsize)
    with function.when(~is_scattered):
        old = function.load(base + offsets[0], dtype, count)
        function.store(base + offsets[0], combine(old, *operands))
        function.store(found, old)
    with function.when(is_scattered), each_address(base, offsets, mask) as (lane, address):
        old, position = function.load(address, dtype), lane * dtype.itemsize
        function.store(address, combine(old, *(function.load(values + position, dtype) for values in listed)))
        function.store(found + position, old)
    return function.load(found, dtype, count)


def _is_scattered(offsets: Lanes, mask: Lanes, size: int) -> Lanes:
    steps = np.arange(len(offsets), dtype=offsets.dtype) * size
    # Offsets that wrap around are not neighbours.
    return np.any(~mask | (offsets != offsets[0] + steps)) | (offsets[0] + steps[-1] < offsets[0])


def _deinterleave(block: Lanes, ways: int) -> list[Lanes]:
    if ways % 2:
        return [block[way::ways] for way in range(ways)]
    # Halving twice gives the host's two-input permutes; one wide shuffle gives far worse code.
    even, odd = _deinterleave(block[0::2], ways // 2), _deinterleave(block[1::2], ways // 2)
    return [word for pair in zip(even, odd, strict=True) for word in pair]


def _interleave(words: Sequence[Lanes]) -> Lanes:
    if len(words) == 1:
        return words[0]
    if len(words) == 3:
        padded = _interleave([*words, words[0]])
        return padded[np.arange(len(padded)) % 4 != 3]
    even, odd = _interleave(words[0::2]), _interleave(words[1::2])
    return even.shuffle(np.arange(2 * len(even)).reshape(2, -1).T.ravel(), odd)
