"""Which bytes of a storage one launch or operator has used, and how."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.checks.findings import Site

# A byte's marks. The last two are an atomic write, and an atomic or volatile read that the kernel acts on.
READ, WRITTEN, UPDATED, POLLED = 1, 2, 4, 8


class Runs(NamedTuple):
    """Stretches of bytes with equal marks, in rising order."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    marks: NDArray[np.uint8]


class Strided(NamedTuple):
    """A tensor's elements. Its runs are worked out only if they are needed. All sizes are in bytes."""

    offset: int
    element_size: int
    shape: Sequence[int]
    strides: Sequence[int]
    mark: int

    def runs(self) -> Runs:
        starts, width = np.array([self.offset]), self.element_size
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
            if stride <= width:
                width += (length - 1) * stride
            else:
                starts = np.add.outer(np.arange(length) * stride, starts).ravel()
        starts = np.sort(starts) if math.prod(self.shape) else starts[:0]
        return Runs(starts, starts + width, np.full(len(starts), self.mark, np.uint8))


class Footprint(NamedTuple):
    name: str  # of the kernel or the operator
    extent: Runs | Strided
    site_at: Callable[[int, int], Site]  # of the access to a byte with one of these marks

    def runs(self) -> Runs:
        return self.extent.runs() if isinstance(self.extent, Strided) else self.extent


def first_common_byte(first: Runs, first_marks: int, second: Runs, second_marks: int) -> int | None:
    """That has one of the given marks in each."""
    starts, ends = (edges[(first.marks & first_marks) != 0] for edges in first[:2])
    other_starts, other_ends = (edges[(second.marks & second_marks) != 0] for edges in second[:2])
    following = np.searchsorted(other_ends, starts, side="right")
    has_one = following < len(other_starts)
    common = np.maximum(starts[has_one], other_starts[following[has_one]])
    common = common[common < ends[has_one]]
    return int(common[0]) if len(common) else None
