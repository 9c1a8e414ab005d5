"""How each operation passes on the marks of values that come from masked-off lanes.

A mark is a level, plus the number of the load that it comes from. The greater of two marks is the graver.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle
from emu.tl_interpreter.numbers import values_of

LOADS = 1 << 16  # more than any kernel has
ABSORBED = 1 * LOADS  # the value is what it would be without those lanes, but only because they are zero
PADDING = 2 * LOADS  # a sum of nothing but such zeros and constants: sound to store, but no term of a reduction
UNDEFINED = 3 * LOADS
DISPLACING = 4 * LOADS  # such a lane has taken the place of data, so even a zero is wrong

MARKS = "masked lanes"
SPREAD = "spread"  # of a handle that repeats one value along an axis

Rule = Callable[..., Array]


def marks_of(handle: TensorHandle) -> Array:
    marks, shape = handle.attr.get(MARKS), handle.data.shape
    if marks is None:
        return np.zeros(shape, np.int32)
    return marks if marks.shape == shape else np.broadcast_to(marks, shape)  # type: ignore[no-any-return]


def lowered(marks: Array, level: Any, where: Any = True) -> Array:
    """To no more than the level."""
    return np.where(where & (marks >= level + LOADS), level + marks % LOADS, marks)


def displacing(marks: Array, where: Any = True) -> Array:
    return np.where(where & (marks >= PADDING), DISPLACING + marks % LOADS, marks)


def gravest(*marks: Array) -> Array:
    return reduce(np.maximum, marks)


def _is_zero(handle: TensorHandle) -> Array:
    return values_of(handle) == 0  # type: ignore[no-any-return]


def _is_defined(handle: TensorHandle) -> Array:
    return marks_of(handle) < PADDING


def _is_data(handle: TensorHandle) -> Array:
    return _is_defined(handle) & ~_is_zero(handle) & (SPREAD not in handle.attr)


def _as_term(marks: Array, is_zero: Any, other_marks: Array, is_other_data: Array) -> Array:
    marks = lowered(marks, PADDING, is_zero & (marks < DISPLACING) & (other_marks < UNDEFINED))
    return lowered(marks, ABSORBED, (marks < UNDEFINED) & is_other_data)


def _sum(result: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    return gravest(*(_as_term(marks_of(x), _is_zero(x), marks_of(y), _is_data(y)) for x, y in ((a, b), (b, a))))


def _product(result: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    return gravest(*(lowered(marks_of(x), ABSORBED, _is_defined(y) & _is_zero(y)) for x, y in ((a, b), (b, a))))


def _fused(result: TensorHandle, a: TensorHandle, b: TensorHandle, c: TensorHandle) -> Array:
    marks, is_zero = _product(result, a, b), _is_zero(a) | _is_zero(b)
    is_data = (marks < PADDING) & ~is_zero
    return gravest(
        _as_term(marks, is_zero, marks_of(c), _is_data(c)), _as_term(marks_of(c), _is_zero(c), marks, is_data)
    )


def _and(result: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    return gravest(*(np.where(_is_defined(y) & _is_zero(y), marks_of(y), marks_of(x)) for x, y in ((a, b), (b, a))))


def _or(result: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    if result.data.dtype != bool:
        return _sum(result, a, b)
    return gravest(*(np.where(_is_defined(y) & y.data, marks_of(y), marks_of(x)) for x, y in ((a, b), (b, a))))


def _extreme(result: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    def against(x: TensorHandle, y: TensorHandle) -> Array:
        marks = lowered(marks_of(x), ABSORBED, _is_defined(y) & (result.data == y.data))
        return displacing(marks, _is_data(y))

    return gravest(against(a, b), against(b, a))


def _select(result: TensorHandle, condition: TensorHandle, a: TensorHandle, b: TensorHandle) -> Array:
    chosen = np.where(condition.data, marks_of(a), marks_of(b))
    # `where(x > best, x, best)` is a maximum, which such a lane may lose.
    other = np.where(condition.data, marks_of(b), marks_of(a))
    is_passed_over = (chosen < PADDING) & (other >= PADDING) & (SPREAD not in a.attr) & (SPREAD not in b.attr)
    return gravest(chosen, lowered(marks_of(condition), ABSORBED, is_passed_over | (a.data == b.data)))


def _left_factor(marks: Array, is_zero: Array, is_other_zero: Array) -> Array:
    """What the left operand of a matrix product gives each element of it."""
    counts = np.matmul(((marks >= PADDING) & ~is_zero) | (marks >= DISPLACING), ~is_other_zero, dtype=np.float32)
    gravest_in_row = marks.max(-1, keepdims=True)
    is_all_padding = (marks >= PADDING).all(-1, keepdims=True)
    level = np.where(is_all_padding, PADDING, ABSORBED)
    return np.where(counts > 0, gravest_in_row, lowered(gravest_in_row, level))


def _dot(result: TensorHandle, a: TensorHandle, b: TensorHandle, c: TensorHandle, *options: Any) -> Array:
    zeros = _is_zero(a), _is_zero(b)
    marks = gravest(_left_factor(marks_of(a), *zeros), _left_factor(marks_of(b).mT, zeros[1].mT, zeros[0].mT).mT)
    total = _as_term(marks_of(c), _is_zero(c), marks, marks < PADDING)
    return gravest(_as_term(marks, False, marks_of(c), _is_data(c)), total)


def _scaled_dot(result: TensorHandle, *operands: Any) -> Array:
    *factors, total = (marks_of(operand) for operand in operands if isinstance(operand, TensorHandle))
    return lowered(gravest(total, *(marks.max() for marks in factors)), ABSORBED)


def _histogram(result: TensorHandle, values: TensorHandle, bins: int, mask: TensorHandle | None) -> Array:
    counted = marks_of(values) * (True if mask is None else mask.data)
    marks, is_in_range = np.zeros(bins, np.int32), (values.data >= 0) & (values.data < bins)
    np.maximum.at(marks, values.data[is_in_range], counted[is_in_range])
    return marks


RULES: dict[str, Rule] = {
    **dict.fromkeys(("add", "sub", "fadd", "fsub", "xor"), _sum),
    **dict.fromkeys(("mul", "fmul"), _product),
    **dict.fromkeys(["minsi", "maxsi", "minui", "maxui", "minnumf", "maxnumf", "minimumf", "maximumf"], _extreme),
    "fma": _fused,
    "and": _and,
    "or": _or,
    "select": _select,
    "dot": _dot,
    "dot_scaled": _scaled_dot,
    "histogram": _histogram,
}
