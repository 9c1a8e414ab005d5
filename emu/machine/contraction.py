"""The native loop of a matrix instruction: sixteen results at a time, one step after another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emu.isa.wave import Contraction
from emu.native.function import Function
from emu.native.lanes import Lanes

_CHUNK = 16


def trace_contraction(function: Function, contraction: Contraction) -> list[Lanes]:
    slots, depth = contraction.slots, contraction.depth
    # The slots of A and B behind each result, as [step, chunk, k within the step, result within the chunk].
    block, row, column = np.unravel_index(np.argsort(slots.d, axis=None), slots.d.shape)
    a, b = (
        _Operand(function, items, needed.reshape(-1, _CHUNK, needed.shape[1] // depth, depth).transpose(2, 0, 3, 1))
        for items, needed in ((contraction.a, slots.a[block, row, :]), (contraction.b, slots.b[block, :, column]))
    )
    dtype, chunks = contraction.c[0].dtype, slots.d.size // _CHUNK
    totals = function.spill(*contraction.c)

    def trace_loop(step: Callable[..., Lanes]) -> None:
        with function.counting(chunks * slots.a.shape[2] // depth) as index:
            address = totals + (index % chunks) * (_CHUNK * dtype.itemsize)
            function.store(address, step(a.fetch(index), b.fetch(index), function.load(address, dtype, _CHUNK)))

    if contraction.quick_step is None:
        trace_loop(contraction.step)
    else:
        with function.when(contraction.is_quick):
            trace_loop(contraction.quick_step)
        with function.when(~contraction.is_quick):
            trace_loop(contraction.step)
    item_bytes = slots.wave_size * dtype.itemsize
    return [function.load(totals + item * item_bytes, dtype, slots.wave_size) for item in range(len(contraction.c))]


class _Operand:
    """A or B on the stack. Layouts are linear, so every chunk reads the same pattern from a different start."""

    def __init__(self, function: Function, items: Sequence[Any], needed: Lanes) -> None:
        starts = needed[:, :, :1, :1]
        self._pattern = needed[0, 0] - starts[0, 0]
        assert (needed == starts + self._pattern).all()
        self._function, self._like = function, items[0]
        self._starts = function.table(starts.ravel().astype(np.uint64))
        self._parts = [function.spill(*part) for part in zip(*items, strict=True)]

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
