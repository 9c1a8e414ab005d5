"""What a handle carries beside its values, and the state of a run that derives bounds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from emu.checks.tolerance.bounds import Bounds
from emu.checks.tolerance.ranges import Range, at_corners, choose, hull
from emu.checks.tolerance.views import dtype_named
from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle, storage_of
from emu.tl_interpreter.numbers import converted, values_of
from emu.tl_interpreter.program import Program

# Keys of a handle's `attr`.
DOUBT = "doubt"
UNROUNDED = "unrounded"  # a Range that also holds the value from before the last rounding, which a compiler may skip
CHAIN = "chain"  # of a dot: the relative error of a term that the compiler moves into its accumulator
FOUND = "found"  # set on what an atomic returns

SMALLEST_FLOAT32 = float(np.finfo(np.float32).smallest_normal)


class Doubt(NamedTuple):
    """A handle without one is exact: every implementation gives its bits."""

    range: Range
    # 0 for an exact element. Elements with the same other number are copies of one value, whatever that is.
    identity: Array

    def moved(self, move: Callable[[Array], Array]) -> "Doubt":
        return Doubt(self.range.moved(move), move(self.identity))


def numbers_of(handle: TensorHandle) -> Array:
    """Integers count as signed."""
    return (values_of(handle) if handle.dtype.is_floating() else handle.data).astype(np.float64)


def numpy_type(dtype: Any) -> np.dtype[Any]:
    return dtype_named(dtype.name) if dtype.is_floating() else storage_of(dtype)


@cache
def _precision(name: str) -> Any:
    return ml_dtypes.finfo(dtype_named(name))


def unit_roundoff(dtype: Any) -> float:
    """The largest relative error of one rounding."""
    return float(_precision(dtype.name).eps) / 2


def smallest_normal(dtype: Any) -> float:
    return float(_precision(dtype.name).smallest_normal)


def largest(dtype: Any) -> float:
    return float(_precision(dtype.name).max)


def doubt_of(handle: TensorHandle) -> Doubt:
    return handle.attr.get(DOUBT) or Doubt(Range.point(numbers_of(handle)), np.zeros(handle.data.shape, np.int64))


def is_inexact(*handles: TensorHandle) -> Any:
    """Where any of them is."""
    found: Any = np.False_
    for handle in handles:
        if DOUBT in handle.attr:
            found = found | (handle.attr[DOUBT].identity != 0)
    return found


def are_copies(first: TensorHandle, second: TensorHandle) -> Any:
    """Where two elements are one finite value that is not known exactly."""
    if DOUBT not in first.attr or DOUBT not in second.attr:
        return np.False_
    (values, identity), other = first.attr[DOUBT], second.attr[DOUBT].identity
    return (identity == other) & (identity != 0) & np.isfinite(values.high - values.low) & ~values.may_be_nan


@dataclass
class Run:
    program: Program
    options: Any  # the backend's
    bounds: Bounds
    skips_roundings: bool  # each range then also holds the result of real arithmetic
    reordering: float = 0.0  # inside a reduction's function: how many roundings of another order each one stands for
    _identities: int = 0

    def range_of(self, handle: TensorHandle, is_addend: bool = False) -> Range:
        """As an operand. An addition may be contracted with the product that it adds."""
        if UNROUNDED in handle.attr and (is_addend or self.skips_roundings):
            values: Range = handle.attr[UNROUNDED]
        else:
            values = handle.attr[DOUBT].range if DOUBT in handle.attr else Range.point(numbers_of(handle))
        return values.flushed(SMALLEST_FLOAT32) if self.flushes and handle.dtype.is_floating() else values

    def varies(self, *handles: TensorHandle) -> Any:
        """Where an operand has more than one value."""
        found = is_inexact(*handles)
        for handle in handles:
            if self.skips_roundings and UNROUNDED in handle.attr:
                found = found | (handle.attr[UNROUNDED].width > 0)
        return found

    @property
    def flushes(self) -> bool:
        return bool(getattr(self.options, "allow_flush_denorm", False))

    def give_up(self, values: Range, where: Any, reason: str) -> Range:
        if np.any(where):
            self.bounds.doubt = self.bounds.doubt or reason
        return values.unbounded_at(where)

    def attach(self, result: TensorHandle, values: Range, has_open_sign: Any = False, identity: Any = 0) -> None:
        """`has_open_sign` is where a zero may have either sign, and `identity` where the element is a copy."""
        own, shape = numbers_of(result), result.data.shape
        values = values.moved(lambda part: np.broadcast_to(part, shape))
        is_exact = (values.low == own) & (values.high == own) & ~values.may_be_nan
        if result.dtype.is_floating():
            is_exact = (is_exact & ~((own == 0) & has_open_sign)) | (np.isnan(own) & np.isnan(values.low))
        if is_exact.all():
            result.attr.pop(DOUBT, None)
            return
        result.attr[DOUBT] = Doubt(values, np.where(is_exact, 0, self.named(identity, shape)))

    def named(self, identity: Any, shape: tuple[int, ...]) -> Array:
        """A new identity for each element that has none."""
        first, self._identities = self._identities + 1, self._identities + math.prod(shape)
        return np.where(identity, identity, np.arange(first, self._identities + 1).reshape(shape))

    def attach_where(self, result: TensorHandle, where: Any, values: Range) -> None:
        """The other elements are exact."""
        self.attach(result, choose(where, values, Range.point(numbers_of(result))), where)

    def rounded(self, values: Range, dtype: Any, toward_zero: bool = False) -> Range:
        if dtype.is_fp64():
            return values
        result = at_corners(lambda end: values_of(converted(end, dtype, self.program.target, toward_zero)), values)
        return result.flushed(SMALLEST_FLOAT32) if self.flushes else result

    def attach_rounded(
        self, result: TensorHandle, values: Range, has_open_sign: Any, may_fuse: bool = False, toward_zero: bool = False
    ) -> None:
        """`values` is the result of real arithmetic."""
        rounded = self.rounded(values, result.dtype, toward_zero)
        self.attach(result, rounded, has_open_sign)
        if may_fuse or self.skips_roundings:
            # The ends of a float64 result have been rounded already.
            real = values.widened(relative=2.0**-52) if result.dtype.is_fp64() else values
            result.attr[UNROUNDED] = hull(real, rounded)
