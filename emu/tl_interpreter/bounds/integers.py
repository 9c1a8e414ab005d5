"""The ranges of comparisons, selections and integer operations, whose operands may come from a threshold."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emu.checks.tolerance.ranges import EXACT_INTEGERS, Range, at_corners, choose, finite, hull, wrapped_to
from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle
from emu.tl_interpreter.bounds.doubts import UNROUNDED, Run, are_copies, doubt_of, is_inexact, numpy_type
from emu.tl_interpreter.bounds.floats import bitcast

_EITHER = Range.between(0, 1)


def _as(kind: str, run: Run, handle: TensorHandle) -> Range:
    """`kind` is "i" for signed, "u" for unsigned, and "f" for a float."""
    values = run.range_of(handle)
    if handle.dtype.is_bool():
        return values.negated() if kind == "i" else values
    return wrapped_to(values, np.dtype(f"u{handle.data.itemsize}")) if kind == "u" else values


def _finish(run: Run, result: TensorHandle, values: Range, *operands: TensorHandle) -> None:
    integers = wrapped_to(values, numpy_type(result.dtype))
    if result.dtype.is_bool():
        integers = choose(integers.is_unbounded, _EITHER, integers)
    run.attach_where(result, run.varies(*operands), integers)


def compare(function: Any, kind: str, run: Run, result: TensorHandle, left: TensorHandle, right: TensorHandle) -> None:
    a, b = _as(kind, run, left), _as(kind, run, right)
    values = at_corners(function, a, b)
    if function in (np.equal, np.not_equal):
        values = choose((a.low <= b.high) & (b.low <= a.high) & (a.width + b.width > 0), _EITHER, values)
    _finish(run, result, choose(are_copies(left, right), Range.point(result.data), values), left, right)


def select(run: Run, result: TensorHandle, condition: TensorHandle, first: TensorHandle, second: TensorHandle) -> None:
    is_open = is_inexact(condition) & ~are_copies(first, second)

    def chosen(a: Range, b: Range) -> Range:
        sure = choose(condition.data, a, b)
        return choose(is_open, hull(a, b), sure) if np.any(is_open) else sure

    (a, a_identity), (b, b_identity) = doubt_of(first), doubt_of(second)
    values, identity = chosen(a, b), np.where(is_open, 0, np.where(condition.data, a_identity, b_identity))
    if not result.dtype.is_floating():
        values = values.unbounded_at(is_open & (values.magnitude >= EXACT_INTEGERS))
    run.attach(result, values, is_open | (identity != 0), identity)
    if UNROUNDED in first.attr or UNROUNDED in second.attr:
        result.attr[UNROUNDED] = chosen(first.attr.get(UNROUNDED, a), second.attr.get(UNROUNDED, b))


def monotonic(function: Any, kind: str, run: Run, result: TensorHandle, *operands: TensorHandle) -> None:
    ranges = [_as(kind, run, operand) for operand in operands]
    values = at_corners(function, *ranges)
    is_lost = np.logical_or.reduce(np.broadcast_arrays(*(item.magnitude >= EXACT_INTEGERS for item in ranges)))
    _finish(run, result, values.unbounded_at(values.may_be_nan | is_lost), *operands)


def divide(gives_remainder: bool, kind: str, run: Run, result: TensorHandle, *operands: TensorHandle) -> None:
    a, b = (_as(kind, run, operand) for operand in operands)
    values = at_corners(lambda x, y: (x - np.fmod(x, y)) / y, a, b)
    is_lost = b.has_zero | values.may_be_nan | (np.maximum(a.magnitude, b.magnitude) >= EXACT_INTEGERS)
    if gives_remainder:
        anything = Range.between(np.where(a.low < 0, 1 - b.magnitude, 0), b.magnitude - 1)
        values = choose(values.width > 0, anything, at_corners(np.fmod, a, b))
    _finish(run, result, values.unbounded_at(is_lost), *operands)


def _known_bits(values: Range) -> tuple[Array, Array]:
    """The low end, and a mask of the bits that may differ from it. The mask is -1 where the sign may."""
    low, high = (finite(end).astype(np.int64) for end in values[:2])
    changing = low ^ high
    for shift in (1, 2, 4, 8, 16, 32):
        changing |= changing >> shift
    is_lost = values.may_be_nan | np.isinf(values.width) | (values.magnitude >= EXACT_INTEGERS)
    return low, np.where(is_lost, -1, changing)


def bitwise(function: Any, run: Run, result: TensorHandle, left: TensorHandle, right: TensorHandle) -> None:
    (a, a_open), (b, b_open) = _known_bits(run.range_of(left)), _known_bits(run.range_of(right))
    if function is np.bitwise_xor:
        changing = np.where(are_copies(left, right), 0, a_open | b_open)
        low, high = (a ^ b) & ~changing, (a ^ b) | changing
    else:
        low, high = function(a & ~a_open, b & ~b_open), function(a | a_open, b | b_open)
    _finish(run, result, Range.between(low, high).unbounded_at(low > high), left, right)


def absolute(run: Run, result: TensorHandle, source: TensorHandle) -> None:
    _finish(run, result, run.range_of(source).absolute(), source)


def cast(run: Run, result: TensorHandle, source: TensorHandle, _: Any, is_signed: bool) -> None:
    _finish(run, result, _as("i" if is_signed else "u", run, source), source)


_ORDERS = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal}
_KINDS = {"fcmpO": "f", "icmpS": "i", "icmpU": "u"}
RULES: dict[str, Callable[..., None]] = {
    **{
        prefix + order: partial(compare, function, kind)
        for prefix, kind in _KINDS.items()
        for order, function in _ORDERS.items()
    },
    "fcmpOEQ": partial(compare, np.equal, "f"),
    "fcmpUNE": partial(compare, np.not_equal, "f"),
    "icmpEQ": partial(compare, np.equal, "i"),
    "icmpNE": partial(compare, np.not_equal, "i"),
    "select": select,
    "add": partial(monotonic, np.add, "i"),
    "sub": partial(monotonic, np.subtract, "i"),
    "mul": partial(monotonic, np.multiply, "i"),
    "minsi": partial(monotonic, np.minimum, "i"),
    "maxsi": partial(monotonic, np.maximum, "i"),
    "minui": partial(monotonic, np.minimum, "u"),
    "maxui": partial(monotonic, np.maximum, "u"),
    "shl": partial(monotonic, lambda x, amount: x * 2**amount, "i"),
    "ashr": partial(monotonic, lambda x, amount: np.floor(x / 2**amount), "i"),
    "lshr": partial(monotonic, lambda x, amount: np.floor(x / 2**amount), "u"),
    "sdiv": partial(divide, False, "i"),
    "udiv": partial(divide, False, "u"),
    "srem": partial(divide, True, "i"),
    "urem": partial(divide, True, "u"),
    "and": partial(bitwise, np.bitwise_and),
    "or": partial(bitwise, np.bitwise_or),
    "xor": partial(bitwise, np.bitwise_xor),
    "iabs": absolute,
    "int_cast": cast,
    "bitcast": bitcast,
}
