"""Finds where two runs from the same memory differ, and which of those elements are beyond rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

import numpy as np

from emu.checks.tolerance.bounds import Bounds, NoBound
from emu.checks.tolerance.leaning import Lean, find_lean
from emu.checks.tolerance.ranges import Range, finite, spacing
from emu.checks.tolerance.views import Memory, View, changed_elements
from emu.fp_formats.arrays import Array
from emu.native.lanes import bits

# These are shares of an element's size plus a typical element's. They sort the differences that no bound decides.
_LAST_PLACES = {8: 2.0**-46, 4: 2.0**-17}
_LEADING_DIGITS = 2.0**-4
# A lean is wrong in itself if it moves this share of the elements. An approximate function moves at most half.
_NEARLY_ALL = 0.9
# Another way to compute a result may be this many times less precise.
_PRECISION_RATIO = 2


class Grade(IntEnum):
    EQUAL = 0
    ROUNDING = 1
    CLOSE = 2  # it has no bound, and differs in the last places
    FAR = 3  # it has no bound, and differs by more
    WRONG = 4


@dataclass(frozen=True)
class Difference:
    view: View
    values: tuple[Array, Array]
    grades: Array
    lean: Lean | None = None
    doubt: str = ""  # why some elements have no bound; it completes "the kernel ..."

    @property
    def grade(self) -> Grade:
        return Grade(self.grades.max())

    @property
    def differs(self) -> Array:
        return np.asarray(self.grades != Grade.EQUAL)

    @property
    def is_wrong(self) -> Array:
        return np.asarray(self.grades == Grade.WRONG)

    @property
    def shown(self) -> Array:
        """The indices of the elements that matter most, in order."""
        return np.argwhere(self.grades == self.grade)

    def swapped(self) -> "Difference":
        return replace(self, values=self.values[::-1], lean=self.lean and self.lean.swapped())


def find_differences(
    views: Sequence[View],
    before: Memory,
    first: Memory,
    second: Memory,
    derive: Callable[[], tuple[Bounds, Bounds]],
    equally_precise: bool = True,
) -> list[Difference]:
    """One for each view whose bits differ, the worst first.

    `derive` gives each side's bounds or raises `NoBound`, and is called only if something differs.
    `equally_precise` says that neither side has the right to round in other places, or to narrower types.
    """
    differing = [storage for storage in before if not np.array_equal(first[storage], second[storage])]
    if not differing:
        return []
    bounds: tuple[Bounds, Bounds] | NoBound
    try:
        bounds = derive()
    except NoBound as obstacle:
        bounds = obstacle

    @cache
    def input_size() -> float:
        return max((_typical(view.of(before).astype(np.float64)) for view in views if view.is_float), default=0.0)

    with np.errstate(all="ignore"):
        differences = [
            _Elements(view, changed, first, second).judge(bounds, equally_precise, input_size)
            for storage in differing
            for view, changed in changed_elements(storage, views, before, first, second)
        ]
    return sorted((item for item in differences if item.grade), key=lambda item: (-item.grade, not item.lean))


def _typical(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


class _Elements:
    """Those of one view whose bits differ."""

    def __init__(self, view: View, changed: Array, first: Memory, second: Memory) -> None:
        self._view, self._values = view, (view.of(first), view.of(second))
        self._differs = np.asarray(changed & (bits(self._values[0]) != bits(self._values[1])))
        self._a, self._b = (values[self._differs].astype(np.float64) for values in self._values)
        written = [values[changed].astype(np.float64) for values in self._values]
        self._lean = find_lean(*written) if view.is_float else None
        self._typical = min(map(_typical, written)) if view.is_float else 0.0
        self._size = np.maximum(np.abs(finite(self._a)), np.abs(finite(self._b)))
        self._step = spacing(self._size, view.dtype)
        self._both_nan = np.isnan(self._a) & np.isnan(self._b)
        gap = np.abs(self._a - self._b)
        self._gap = np.where(self._both_nan | (self._a == self._b), 0, np.where(np.isnan(gap), np.inf, gap))

    def judge(
        self, bounds: tuple[Bounds, Bounds] | NoBound, equally_precise: bool, input_size: Callable[[], float]
    ) -> Difference:
        if isinstance(bounds, NoBound):
            grades, doubt = self._without_bound(), str(bounds)
            if not bounds.is_sensitive:
                is_gross = self._gap > np.maximum(_LEADING_DIGITS * (self._size + self._typical), self._last_places())
                grades = np.where(is_gross, Grade.WRONG, grades)
        else:
            grades = self._within(*bounds, equally_precise, input_size)
            reasons = [side.lost.get(self._view.storage) or side.doubt for side in bounds]
            doubt = reasons[0] or reasons[1] or "lets errors grow until its bound says nothing"
            doubt = doubt if np.isin(grades, (Grade.CLOSE, Grade.FAR)).any() else ""
        all_grades = np.zeros(self._differs.shape, np.uint8)
        # The language leaves the bits of a NaN open.
        all_grades[self._differs] = np.where(self._both_nan, Grade.ROUNDING, grades)
        return Difference(self._view, self._values, all_grades, self._lean, doubt)

    def _last_places(self, share: float = 0.0) -> Array:
        if not self._view.is_float:
            return np.full(self._gap.shape, -1.0)
        size = self._view.dtype.itemsize
        return min(size, 2) * self._step + max(share, _LAST_PLACES[max(size, 4)]) * (self._size + self._typical)

    def _without_bound(self, share: float = 0.0) -> Array:
        """`share` is for a kernel that is known to round to fewer digits than it stores."""
        leans = self._lean is not None and self._lean.share > 1 / 4
        return np.where((self._gap <= self._last_places(share)) & (not leans), Grade.CLOSE, Grade.FAR)

    def _within(self, first: Bounds, second: Bounds, equally_precise: bool, input_size: Callable[[], float]) -> Array:
        (one, one_is_inexact), (other, other_is_inexact) = (
            side.of(self._view, self._differs) for side in (first, second)
        )
        is_allowed = one.holds(self._a) & other.holds(self._b) & one.meets(other)
        if equally_precise:
            is_allowed &= one_is_inexact | other_is_inexact  # or else even the sign of a zero is defined
        one_says_nothing, other_says_nothing = (self._says_nothing(bound, input_size) for bound in (one, other))
        says_nothing = one_says_nothing | other_says_nothing
        is_coarse = first.has_coarse_products or second.has_coarse_products
        if equally_precise and first.roundings != second.roundings and not is_coarse:
            is_allowed &= self._gap <= _PRECISION_RATIO * np.minimum(one.width, other.width) + self._step
            says_nothing = one_says_nothing & other_says_nothing
        if self._lean and self._lean.share >= _NEARLY_ALL and not (first.may_lean or second.may_lean):
            is_allowed &= says_nothing
        doubtful = self._without_bound(min(4 * max(first.coarsest_step, second.coarsest_step), _LEADING_DIGITS / 2))
        return np.where(is_allowed, np.where(says_nothing, doubtful, Grade.ROUNDING), Grade.WRONG)

    def _says_nothing(self, bound: Range, input_size: Callable[[], float]) -> Array:
        """A bound that takes in the leading digits, unless a threshold puts the sides at its two ends."""
        is_wide = bound.width > np.maximum(_LEADING_DIGITS * (self._size + self._typical), 2 * self._step)
        is_wide &= self._gap < 0.9 * bound.width
        if is_wide.any() and self._view.is_float:
            # Terms that cancel leave an error that is large beside their sum, but small beside themselves.
            is_wide &= bound.width > _LEADING_DIGITS * input_size()
        return is_wide | bound.is_unbounded
