"""The native loop of a matrix instruction: sixteen results at a time, one step after another."""

from collections.abc import Callable
from typing import Any

import numpy as np

from emu.isa.interface import Contraction, PackedOperand
from emu.native.function import Function, Variable
from emu.native.lanes import Lanes

_CHUNK = 16


def trace_contraction(function: Function, contraction: Contraction) -> list[Lanes]:
    slots, depth = contraction.slots, contraction.depth
    # The slots of A and B behind each result, as [step, chunk, k within the step, result within the chunk].
    block, row, column = np.unravel_index(np.argsort(slots.d, axis=None), slots.d.shape)
    a, b = (
        _Operand(function, packed, needed.reshape(-1, _CHUNK, needed.shape[1] // depth, depth).transpose(2, 0, 3, 1))
        for packed, needed in ((contraction.a, slots.a[block, row, :]), (contraction.b, slots.b[block, :, column]))
    )
    dtype, chunks = contraction.c[0].dtype, slots.d.size // _CHUNK
    totals = function.spill(*contraction.c)
    is_quick = Variable(function, True)

    def note(item: Any) -> None:
        if contraction.quick_step:
            is_quick.set(is_quick.get() & ~np.any(~contraction.is_quick(item)))

    a.unpack(note)
    b.unpack(note)

    def trace_loop(step: Callable[..., Lanes]) -> None:
        with function.counting(chunks * slots.a.shape[2] // depth) as index:
            address = totals + (index % chunks) * (_CHUNK * dtype.itemsize)
            function.store(address, step(a.fetch(index), b.fetch(index), function.load(address, dtype, _CHUNK)))

    if contraction.quick_step is None:
        trace_loop(contraction.step)
    else:
        with function.when(is_quick.get()):
            trace_loop(contraction.quick_step)
        with function.when(~is_quick.get()):
            trace_loop(contraction.step)
    item_bytes = slots.wave_size * dtype.itemsize
    return [function.load(totals + item * item_bytes, dtype, slots.wave_size) for item in range(len(contraction.c))]


class _Operand:
    """A or B on the stack. Layouts are linear, so every chunk reads the same pattern from a different start."""

    def __init__(self, function: Function, packed: PackedOperand, needed: Lanes) -> None:
        starts = needed[:, :, :1, :1]
        self._pattern = needed[0, 0] - starts[0, 0]
        assert (needed == starts + self._pattern).all()
        self._function, self._packed = function, packed
        self._starts = function.table(starts.ravel().astype(np.uint64))

    def unpack(self, note: Callable[[Any], None]) -> None:
        """In a loop, since the whole of it written out would not fit the host's instruction cache."""
        function, groups = self._function, self._packed.groups
        size, inputs = len(groups[0][0]), list(zip(*groups, strict=True))
        sources = [(function.spill(*part), part[0].dtype) for part in inputs]
        with function.counting(len(groups) * size // _CHUNK) as index:
            slot = index * _CHUNK
            items = self._packed.unpack(
                [function.load(at + slot * dtype.itemsize, dtype, _CHUNK) for at, dtype in sources]
            )
            self._like, first = items[0], slot // size * (size * len(items)) + slot % size
            self._parts = [function.stack(len(groups) * len(items) * size * part.dtype.itemsize) for part in items[0]]
            for position, item in enumerate(items):
                note(item)
                for address, part in zip(self._parts, item, strict=True):
                    function.store(address + (first + position * size) * part.dtype.itemsize, part)

    def fetch(self, index: Lanes) -> list[Any]:
        """The factors of one step, each spread over the chunk."""
        start = self._function.load(self._starts + 8 * index, np.uint64)
        parts = list(zip(self._parts, self._like, strict=True))
        return [
            self._like._make(self._load(address, like.dtype, start, pattern) for address, like in parts)
            for pattern in self._pattern
        ]

    def _load(self, address: Lanes, dtype: Any, start: Lanes, pattern: Lanes) -> Lanes:
        lowest, span = int(pattern.min()), int(np.ptp(pattern)) + 1
        return self._function.load(address + (start + lowest) * dtype.itemsize, dtype, span)[pattern - lowest]
