"""How far rounding can move each element: a fixed part, and a part that is measured on nudged inputs."""

import math

import ml_dtypes
import numpy as np

from emu.checks.tolerance.nudging import spacing
from emu.checks.tolerance.views import Memory, View
from emu.fp_formats.arrays import Array

# The weight of the result at each multiple of a nudge. With 6 for the result itself, they make a fourth difference.
STENCIL = {-2: 1, -1: -4, 1: -4, 2: 1}

_SLACK = {8: 2.0**-46, 4: 2.0**-19}  # by the output's size: approximate functions, fused and reordered operations
_SHORT_PRODUCT_SLACK = 2.0**-11  # their errors are too sparse to measure, and packed inputs cannot be nudged
_NOISE_FACTOR = 10 / np.sqrt(70)  # ten standard deviations; the stencil's squares sum to 70
_INPUT_ERROR = {8: 2.0**-49, 4: 2.0**-20}  # that a stable algorithm may make
_ROUGH_LIMIT = 2.0**-5


class Bound:
    """For the elements of one view that a launch changed. `unexplained` marks those not yet put down to rounding.

    This class is for integers, which must be equal unless they sit on a threshold.
    """

    def __init__(self, view: View, changed: Array, first: Memory, second: Memory) -> None:
        self.view, self.changed = view, changed
        self._sides = self._read(first), self._read(second)
        self.unexplained = self._sides[0] != self._sides[1]

    def learn(self, side: int, results: dict[int, Memory], step: float) -> None:
        """From runs of one side on inputs that were moved by multiples of `step`, relative to their size."""
        own, other = self._sides[side], self._sides[1 - side]
        is_finite = np.isfinite(own) & np.isfinite(other)
        for memory in results.values():
            # The element sits on a threshold, such as a tie in rounding or in an argmax.
            self.unexplained &= ~(self._matches(self._read(memory), other) & is_finite)

    def worst_error(self) -> float:
        """The largest unexplained gap, relative to the element's size plus a typical one's. It may be infinite."""
        return math.inf if self.unexplained.any() else 0.0

    def _read(self, memory: Memory) -> Array:
        return self.view.of(memory)[self.changed]

    def _matches(self, a: Array, b: Array) -> Array:
        return a == b


class FloatBound(Bound):
    def __init__(self, view: View, changed: Array, first: Memory, second: Memory, has_short_products: bool) -> None:
        super().__init__(view, changed, first, second)
        a, b = self._sides
        self._working_size = max(view.dtype.itemsize, 4)  # narrow results are computed in float32
        largest = np.where(np.isfinite(a) & np.isfinite(b), np.maximum(np.abs(a), np.abs(b)), 0)
        self._scale = largest + min(_typical(a), _typical(b))
        last_places = (1 if view.dtype.itemsize == 1 else 2) * spacing(largest, view.dtype)
        slack = _SHORT_PRODUCT_SLACK if has_short_products else _SLACK[self._working_size]
        # GPUs flush subnormals in some operations.
        flushed = np.finfo(f"f{self._working_size}").smallest_normal
        self._fixed = last_places + slack * self._scale + flushed
        self._measured = np.zeros(len(a))
        self._gap = np.abs(_finite_at_edge(a, b, view.dtype) - _finite_at_edge(b, a, view.dtype))
        self.unexplained = ~self._matches(a, b) & ~(self._gap <= self._fixed)

    def learn(self, side: int, results: dict[int, Memory], step: float) -> None:
        super().learn(side, results, step)
        runs = {multiple: self._read(memory) for multiple, memory in results.items()}
        fourth_difference = 6 * self._sides[side] + sum(STENCIL[multiple] * runs[multiple] for multiple in runs)
        noise, response = _finite_size(fourth_difference), _finite_size((runs[2] - runs[-2]) / 4)
        noise = _NOISE_FACTOR * np.maximum(noise, np.median(noise))
        # A result that jumps about as much as it follows its inputs may just as well be garbage.
        if np.linalg.norm(noise) > 2 * np.linalg.norm(response):
            limit = _ROUGH_LIMIT * self._scale
            noise, response = np.minimum(noise, limit), np.minimum(response, limit)
        self._measured = np.maximum(self._measured, noise + response * _INPUT_ERROR[self._working_size] / step)
        self.unexplained &= ~(self._gap <= self._fixed + self._measured)

    def worst_error(self) -> float:
        errors = (self._gap / self._scale)[self.unexplained]
        return float(np.where(np.isnan(errors), math.inf, errors).max(initial=0))

    def _read(self, memory: Memory) -> Array:
        return super()._read(memory).astype(np.float64)

    def _matches(self, a: Array, b: Array) -> Array:
        return (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= self._fixed)


def _typical(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def _finite_size(values: Array) -> Array:
    return np.nan_to_num(np.abs(values), posinf=0)


def _finite_at_edge(values: Array, others: Array, dtype: np.dtype) -> Array:
    """An infinity counts as one step beyond the largest number, where the other side is finite."""
    largest = np.array(ml_dtypes.finfo(dtype).max, np.float64)
    edge = np.copysign(largest + spacing(largest, dtype), values)
    return np.where(np.isinf(values) & np.isfinite(others), edge, values)
