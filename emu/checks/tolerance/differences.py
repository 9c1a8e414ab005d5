"""Finds where two runs from the same memory differ, and which of those elements are beyond rounding."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from emu.checks.tolerance.bound import STENCIL, Bound, FloatBound
from emu.checks.tolerance.nudging import nudged, relative_step
from emu.checks.tolerance.views import Memory, View, changed_elements
from emu.errors import EmuError
from emu.fp_formats.arrays import Array
from emu.native.lanes import bits

# Runs one side from the given memory, and returns what it leaves. It may raise an `EmuError`.
Rerun = Callable[[Memory], Memory]

_DRAWS = 4


@dataclass(frozen=True)
class Difference:
    view: View
    values: tuple[Array, Array]
    differs: Array
    is_wrong: Array  # beyond rounding
    worst_error: float  # of the wrong elements, relative to their size plus a typical one's; infinite for integers

    @property
    def shown(self) -> Array:
        """The indices of the elements that matter most, in order."""
        return np.argwhere(self.is_wrong if self.is_wrong.any() else self.differs)


def find_differences(
    views: Sequence[View],
    before: Memory,
    first: Memory,
    second: Memory,
    reruns: Mapping[int, Rerun],
    has_short_products: bool,
) -> list[Difference]:
    """One for each view whose bits differ, the wrong ones first.

    `reruns` has the sides that can run again, 0 for the first and 1 for the second, in the order to try them.
    They run only while some difference is unexplained.
    """
    differing = [storage for storage in before if not np.array_equal(first[storage], second[storage])]
    with np.errstate(all="ignore"):
        bounds = [
            FloatBound(view, changed, first, second, has_short_products)
            if view.is_float
            else Bound(view, changed, first, second)
            for storage in differing
            for view, changed in changed_elements(storage, views, before, first, second)
        ]
        _measure_noise(bounds, before, [view for view in views if view.is_float], reruns)
        differences = [_difference(bound, first, second) for bound in bounds]
    return sorted((item for item in differences if item.differs.any()), key=lambda item: not item.is_wrong.any())


def _measure_noise(
    bounds: Sequence[Bound], before: Memory, inputs: Sequence[View], reruns: Mapping[int, Rerun]
) -> None:
    """Runs the sides on nudged inputs, until everything is explained or the draws are spent."""
    if not inputs:
        return
    step = relative_step(inputs)
    for seed in range(_DRAWS):
        for side, rerun in reruns.items():
            if not any(bound.unexplained.any() for bound in bounds):
                return
            # A float may steer an address, and a nudged one may lead astray.
            with suppress(EmuError):
                results = {multiple: rerun(memory) for multiple, memory in nudged(before, inputs, STENCIL, seed)}
                for bound in bounds:
                    bound.learn(side, results, step)


def _difference(bound: Bound, first: Memory, second: Memory) -> Difference:
    view, changed = bound.view, bound.changed
    values = view.of(first), view.of(second)
    differs = np.asarray(changed & (bits(values[0]) != bits(values[1])))
    is_wrong = np.zeros(changed.shape, bool)
    is_wrong[changed] = bound.unexplained
    return Difference(view, values, differs, is_wrong, bound.worst_error())
