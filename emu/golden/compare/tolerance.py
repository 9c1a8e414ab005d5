"""Decides whether two results differ by no more than rounding. docs/diffing.md gives the reasoning."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import ml_dtypes
import numpy as np

from emu.errors import EmuError
from emu.fp_formats.arrays import Array
from emu.golden.capture.launches import Memory, View

Rerun = Callable[[Memory], Memory]

_SLACK = {8: 2.0**-46, 4: 2.0**-19}  # by the output's size: approximate functions, fused and reordered operations
_SHORT_PRODUCT_SLACK = 2.0**-11  # their errors are too sparse to measure, and packed inputs cannot be nudged
_DRAWS = 4
_STENCIL = {-2: 1, -1: -4, 1: -4, 2: 1}  # with 6 in the middle, a fourth difference
_NOISE_FACTOR = 10 / np.sqrt(70)  # ten standard deviations; the stencil's squares sum to 70
_INPUT_ERROR = {8: 2.0**-49, 4: 2.0**-20}  # that a stable algorithm may make
_ROUGH_LIMIT = 2.0**-5


def _spacing(values: Array, dtype: np.dtype) -> Array:
    info = ml_dtypes.finfo(dtype)
    exponents = np.where(values == 0, info.minexp, np.maximum(np.frexp(values)[1] - 1, info.minexp))
    return np.ldexp(1.0, exponents - info.nmant)


def _typical(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


class Tolerance:
    """For the elements of one view that a launch changed. `pending` are those not yet explained by rounding."""

    def __init__(self, view: View, changed: Array, first: Memory, second: Memory, has_short_products: bool) -> None:
        self.view, self.changed = view, changed
        self.sides = a, b = self._read(first), self._read(second)
        self._gap = self._allowed = self._rough_limit = np.zeros(len(a))
        if view.is_float:
            size, finite = view.dtype.itemsize, np.isfinite(a) & np.isfinite(b)
            largest = np.where(finite, np.maximum(np.abs(a), np.abs(b)), 0)
            scale = largest + min(_typical(a), _typical(b))
            slack = _SHORT_PRODUCT_SLACK if has_short_products else _SLACK[max(size, 4)]
            # GPUs flush subnormals in some operations.
            flushed = np.finfo(f"f{max(size, 4)}").smallest_normal
            self._allowed = min(size, 2) * _spacing(largest, view.dtype) + slack * scale + flushed
            self._gap, self._rough_limit = (
                np.abs(_finite_at_edge(a, b, view) - _finite_at_edge(b, a, view)),
                _ROUGH_LIMIT * scale,
            )
        self.pending = ~self._matches(a, b) & ~(view.is_float & (self._gap <= self._allowed))
        self._noise = np.zeros(len(a))

    def _read(self, memory: Memory) -> Array:
        values = self.view.of(memory)[self.changed]
        return values.astype(np.float64) if self.view.is_float else values

    def _matches(self, a: Array, b: Array) -> Array:
        return (
            (a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= self._allowed) if self.view.is_float else a == b
        )

    def learn(self, side: int, results: dict[int, Memory], nudge: float) -> None:
        """From runs of one side on inputs that were moved by multiples of `nudge`, relative to their size."""
        runs, own, other = (
            {n: self._read(memory) for n, memory in results.items()},
            self.sides[side],
            self.sides[1 - side],
        )
        for values in runs.values():
            # The element sits on a threshold, such as a tie in rounding or in an argmax.
            self.pending &= ~(self._matches(values, other) & np.isfinite(own) & np.isfinite(other))
        if not self.view.is_float:
            return
        noise, response = (
            np.nan_to_num(np.abs(change), posinf=0)
            for change in (6 * own + sum(_STENCIL[n] * values for n, values in runs.items()), (runs[2] - runs[-2]) / 4)
        )
        noise = _NOISE_FACTOR * np.maximum(noise, np.median(noise))
        # A result that jumps about as much as it follows its inputs may just as well be garbage.
        if np.linalg.norm(noise) > 2 * np.linalg.norm(response):
            noise, response = np.minimum(noise, self._rough_limit), np.minimum(response, self._rough_limit)
        self._noise = np.maximum(self._noise, noise + response * _INPUT_ERROR[max(self.view.dtype.itemsize, 4)] / nudge)
        self.pending &= ~(self._gap <= self._allowed + self._noise)


def _finite_at_edge(values: Array, others: Array, view: View) -> Array:
    """An infinity counts as one step beyond the largest number, where the other side is finite."""
    largest = np.array(ml_dtypes.finfo(view.dtype).max, np.float64)
    edge = np.copysign(largest + _spacing(largest, view.dtype), values)
    return np.where(np.isinf(values) & np.isfinite(others), edge, values)


def _nudge_size(dtype: np.dtype) -> int:
    """In units in the last place: half the digits of a wide type, and one unit of a narrow one."""
    return 2 ** (ml_dtypes.finfo(dtype).nmant // 2) if dtype.itemsize >= 4 else 1


def _nudged(memory: Memory, inputs: Sequence[View], seed: int) -> Iterator[tuple[int, Memory]]:
    generator, steps = np.random.default_rng(seed), []
    for view in inputs:
        values = view.of(memory).astype(np.float64)
        size = _nudge_size(view.dtype)
        # Varied sizes, so that the low bits change too.
        units = generator.integers(size // 2 + 1, size + 1, values.shape) * generator.choice([-1, 1], values.shape)
        step = _spacing(values, view.dtype) * units
        outermost = np.abs(values) + 2 * np.abs(step)
        is_exact = (
            np.isfinite(outermost) & (outermost.astype(view.dtype) == outermost) & (np.abs(values) > 2 * np.abs(step))
        )
        steps.append((view, is_exact, values[is_exact], step[is_exact]))
    for multiple in _STENCIL:
        moved = {address: contents.copy() for address, contents in memory.items()}
        for view, is_exact, values, step in steps:
            view.of(moved)[is_exact] = values + multiple * step
        yield multiple, moved


def measure_noise(
    tolerances: Sequence[Tolerance], before: Memory, views: Sequence[View], reruns: dict[int, Rerun]
) -> None:
    """Runs the sides that can be run again, until nothing is pending or the draws are spent."""
    inputs = [view for view in views if view.is_float]
    if not inputs:
        return
    nudge = max(_nudge_size(view.dtype) * float(ml_dtypes.finfo(view.dtype).eps) for view in inputs)
    for seed in range(_DRAWS):
        for side, rerun in reruns.items():
            if not any(tolerance.pending.any() for tolerance in tolerances):
                return
            # A float may steer an address, and a nudged one may lead astray.
            with suppress(EmuError):
                results = {multiple: rerun(memory) for multiple, memory in _nudged(before, inputs, seed)}
                for tolerance in tolerances:
                    tolerance.learn(side, results, nudge)
