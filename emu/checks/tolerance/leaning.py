"""Notices differences that all go one way, which independent rounding errors do not."""

from typing import NamedTuple

import numpy as np

from emu.fp_formats.arrays import Array

_FEWEST = 64  # distinct values, since equal ones round alike
_ONE_WAY = 0.98


class Lean(NamedTuple):
    direction: str  # of the second side's results
    elements: int
    share: float  # of the elements that were written

    def swapped(self) -> "Lean":
        opposites = {"higher": "lower", "lower": "higher", "larger": "smaller", "smaller": "larger"}
        return self._replace(direction=opposites[self.direction])


def find_lean(first: Array, second: Array) -> Lean | None:
    """Of the float64 values of every element that was written. Zeros are left out, as they may be flushed."""
    is_number = np.isfinite(first) & np.isfinite(second) & (first != 0) & (second != 0)
    differs = is_number & (first != second)
    a, b = first[differs], second[differs]
    if len(np.unique(a)) < _FEWEST:
        return None
    ways = {"larger": np.abs(b) > np.abs(a), "smaller": np.abs(b) < np.abs(a), "higher": b > a, "lower": b < a}
    for direction, follows in ways.items():
        if follows.mean() >= _ONE_WAY:
            return Lean(direction, int(follows.sum()), follows.sum() / is_number.sum())
    return None
