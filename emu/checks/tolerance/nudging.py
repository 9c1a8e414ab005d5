"""Moves float inputs by small random steps, so that a kernel rounds differently but gives nearly the same result."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from emu.checks.tolerance.views import Memory, View
from emu.fp_formats.arrays import Array


class _Steps(NamedTuple):
    view: View
    is_moved: Array
    starts: Array  # of the elements that are moved, as are the steps
    steps: Array


def spacing(values: Array, dtype: np.dtype) -> Array:
    """The unit in the last place that each value has in `dtype`."""
    info = ml_dtypes.finfo(dtype)
    exponents = np.where(values == 0, info.minexp, np.maximum(np.frexp(values)[1] - 1, info.minexp))
    return np.ldexp(1.0, exponents - info.nmant)


def relative_step(inputs: Sequence[View]) -> float:
    """The largest step that any input takes, relative to its size."""
    return max(_step_units(view.dtype) * float(ml_dtypes.finfo(view.dtype).eps) for view in inputs)


def nudged(memory: Memory, inputs: Sequence[View], multiples: Iterable[int], seed: int) -> Iterator[tuple[int, Memory]]:
    """For each multiple, from -2 to 2, a copy of memory whose inputs have taken that many of the same steps."""
    generator = np.random.default_rng(seed)
    drawn = [_draw_steps(view, memory, generator) for view in inputs]
    for multiple in multiples:
        moved = {address: contents.copy() for address, contents in memory.items()}
        for view, is_moved, starts, steps in drawn:
            view.of(moved)[is_moved] = starts + multiple * steps
        yield multiple, moved


def _step_units(dtype: np.dtype) -> int:
    """In units in the last place: half the digits of a wide type, and one unit of a narrow one."""
    return 2 ** (ml_dtypes.finfo(dtype).nmant // 2) if dtype.itemsize >= 4 else 1


def _draw_steps(view: View, memory: Memory, generator: np.random.Generator) -> _Steps:
    values, most = view.of(memory).astype(np.float64), _step_units(view.dtype)
    # Varied sizes, so that the low bits change too.
    units = generator.integers(most // 2 + 1, most + 1, values.shape)
    signs = generator.choice([-1, 1], values.shape)
    steps = spacing(values, view.dtype) * units * signs
    # An element stays where it is if two steps would be rounded, or would reach zero.
    outermost = np.abs(values) + 2 * np.abs(steps)
    is_exact = np.isfinite(outermost) & (outermost.astype(view.dtype) == outermost)
    is_moved = is_exact & (np.abs(values) > 2 * np.abs(steps))
    return _Steps(view, is_moved, values[is_moved], steps[is_moved])
