"""What one program may leave in memory: its result on the tl engine, and a range for each element that is not exact."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emu.checks.tolerance.ranges import UNBOUNDED, Range, choose, reinterpreted
from emu.checks.tolerance.views import Memory, View, dtype_named
from emu.fp_formats.arrays import Array


class NoBound(Exception):
    """No element of a launch can be given a bound. The message completes "the kernel ..."."""

    def __init__(self, reason: str, is_sensitive: bool = False) -> None:
        super().__init__(reason)
        self.is_sensitive = is_sensitive  # a last bit is known to change its results by any amount


class Cells:
    """The ranges of one storage, as elements of one type. Pages of exact elements are never touched."""

    def __init__(self, dtype: np.dtype, size: int) -> None:
        count = size // dtype.itemsize + 1
        self.dtype = dtype
        self.ranges = Range(np.zeros(count), np.zeros(count), np.zeros(count, bool))
        self.is_inexact = np.zeros(count, bool)

    def _places(self, offsets: Array, dtype: np.dtype) -> tuple[bool, list[Array]]:
        """Whether the elements at these byte offsets are whole cells, and the cells that they overlap."""
        size = self.dtype.itemsize
        if dtype.itemsize == size and not (offsets % size).any():
            return True, [offsets // size]
        return False, [(offsets + byte) // size for byte in range(dtype.itemsize)]

    def read(self, offsets: Array, dtype: np.dtype) -> tuple[Range, Array]:
        """The range means nothing where the element is exact."""
        fits, places = self._places(offsets, dtype)
        is_inexact = np.logical_or.reduce([self.is_inexact[cells] for cells in places])
        if not fits:
            return UNBOUNDED, is_inexact
        return reinterpreted(self.ranges.at(places[0]), self.dtype, dtype), is_inexact

    def write(self, offsets: Array, dtype: np.dtype, values: Range, is_inexact: Array) -> None:
        fits, places = self._places(offsets, dtype)
        covers = fits or not (dtype.itemsize % self.dtype.itemsize or (offsets % self.dtype.itemsize).any())
        values = reinterpreted(values, dtype, self.dtype) if fits else UNBOUNDED
        for cells in places:
            if not covers:
                # What is left of an inexact cell stays inexact.
                is_inexact = is_inexact | self.is_inexact[cells]
            self.is_inexact[cells] = is_inexact
            for part, new in zip(self.ranges, values, strict=True):
                part[cells[is_inexact]] = np.broadcast_to(new, cells.shape)[is_inexact]


@dataclass
class Bounds:
    memory: Memory = field(default_factory=dict)
    cells: dict[int, Cells] = field(default_factory=dict)
    lost: dict[int, str] = field(default_factory=dict)  # storages without any bound, and why
    doubt: str = ""  # the first reason for which an element had no bound
    roundings: Counter[Any] = field(default_factory=Counter)  # how often each float operation ran, on each type
    has_coarse_products: bool = False  # TF32, or FP8 on a unit that cuts products short
    may_lean: bool = False  # many elements share one error, or a matrix unit truncates

    @property
    def coarsest_step(self) -> float:
        """The relative spacing of the narrowest type that anything was rounded to."""
        import ml_dtypes  # late, since it is slow to load

        return max((float(ml_dtypes.finfo(dtype_named(name)).eps) for _, name in self.roundings), default=0.0)

    def of(self, view: View, chosen: Array) -> tuple[Range, Array]:
        """For the elements that a mask chooses: their ranges, and which of them are not exact."""
        exact = Range.point(view.of(self.memory)[chosen])
        is_inexact = np.full(exact.low.shape, view.storage in self.lost)
        if view.storage in self.lost or view.storage not in self.cells:
            return exact.unbounded_at(is_inexact), is_inexact
        offsets = view.offset + np.argwhere(chosen) @ np.array(view.strides, np.int64)
        ranges, is_inexact = self.cells[view.storage].read(offsets, view.dtype)
        return choose(is_inexact, ranges, exact), is_inexact
