"""For each element of an array, the values that a correct implementation may give."""

from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emu.fp_formats.arrays import Array

# The ends of a range are float64, which holds every integer below this.
EXACT_INTEGERS = 2.0**53


class Range(NamedTuple):
    """Both ends are included. They are NaN where NaN is the only value."""

    low: Array
    high: Array
    may_be_nan: Array

    @classmethod
    def point(cls, values: Array) -> "Range":
        wide = values.astype(np.float64, copy=False)
        return cls(wide, wide, np.isnan(wide))

    @classmethod
    def between(cls, low: Any, high: Any) -> "Range":
        low, high = np.broadcast_arrays(np.asarray(low, np.float64), np.asarray(high, np.float64))
        return cls(low, high, np.zeros(low.shape, bool))

    @property
    def is_unbounded(self) -> Array:
        return (self.low == -np.inf) & (self.high == np.inf)

    @property
    def has_zero(self) -> Array:
        return (self.low <= 0) & (self.high >= 0)

    @property
    def width(self) -> Array:
        return np.where(self.low < self.high, self.high - self.low, 0)

    @property
    def magnitude(self) -> Array:
        """Of the larger end that is finite."""
        return np.maximum(np.abs(finite(self.low)), np.abs(finite(self.high)))

    def holds(self, values: Array) -> Array:
        return ((self.low <= values) & (values <= self.high)) | (np.isnan(values) & self.may_be_nan)

    def meets(self, other: "Range") -> Array:
        return ((self.low <= other.high) & (other.low <= self.high)) | (self.may_be_nan & other.may_be_nan)

    def moved(self, move: Callable[[Array], Array]) -> "Range":
        """`move` picks or rearranges elements."""
        return Range(*map(move, self))

    def at(self, places: Array) -> "Range":
        return self.moved(lambda part: part[places])

    def reshaped(self, shape: tuple[int, ...]) -> "Range":
        return self.moved(lambda part: part.reshape(shape))

    def put(self, places: Array, values: "Range") -> None:
        for part, new in zip(self, values, strict=True):
            part[places] = new

    def negated(self) -> "Range":
        return Range(-self.high, -self.low, self.may_be_nan)

    def absolute(self) -> "Range":
        low, high = np.abs(self.low), np.abs(self.high)
        return Range(np.where(self.has_zero, 0, np.minimum(low, high)), np.maximum(low, high), self.may_be_nan)

    def widened(self, error: Any = 0.0, relative: Any = 0.0) -> "Range":
        """An infinite end stays where it is."""
        low = self.low - (error + relative * np.abs(finite(self.low)))
        high = self.high + (error + relative * np.abs(finite(self.high)))
        return Range(low, high, self.may_be_nan)

    def flushed(self, smallest: float) -> "Range":
        """Numbers below `smallest` may become zero."""
        low = np.where((self.low > 0) & (self.low < smallest), 0, self.low)
        return Range(low, np.where((self.high < 0) & (self.high > -smallest), 0, self.high), self.may_be_nan)

    def unbounded_at(self, where: Any) -> "Range":
        return choose(where, UNBOUNDED, self) if np.any(where) else self


UNBOUNDED = Range(np.array(-np.inf), np.array(np.inf), np.array(True))


def finite(values: Array) -> Array:
    """Zero in place of the others."""
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def choose(condition: Any, first: Range, second: Range) -> Range:
    return Range(*(np.where(condition, a, b) for a, b in zip(first, second, strict=True)))


def hull(first: Range, second: Range) -> Range:
    return Range(np.fmin(first.low, second.low), np.fmax(first.high, second.high), first.may_be_nan | second.may_be_nan)


def at_corners(function: Callable[..., Array], *operands: Range) -> Range:
    """For a function that only rises or only falls in each operand, while the others are held."""
    results = [np.asarray(function(*corner), np.float64) for corner in product(*map(_ends, operands))]
    return Range(reduce(np.fmin, results), reduce(np.fmax, results), reduce(np.logical_or, map(np.isnan, results)))


def _ends(operand: Range) -> list[Array]:
    if operand.low is operand.high:
        return [operand.low]
    nans = [np.where(operand.may_be_nan, np.nan, operand.low)] if operand.may_be_nan.any() else []
    return [operand.low, operand.high, *nans]


def spacing(values: Array, dtype: np.dtype) -> Array:
    """The unit in the last place that each value has in `dtype`."""
    if dtype.kind in "iub":
        return np.ones(np.shape(values))
    import ml_dtypes  # late, since it is slow to load

    info = ml_dtypes.finfo(dtype)
    exponents = np.where(values == 0, info.minexp, np.maximum(np.frexp(values)[1] - 1, info.minexp))
    return np.ldexp(1.0, exponents - info.nmant)


def wrapped_to(integers: Range, dtype: np.dtype) -> Range:
    """As the low bits of its integers count in `dtype`. A range that would break in two has no bound."""
    lowest, period = (0.0, 2.0) if dtype.kind == "b" else (float(np.iinfo(dtype).min), 2.0 ** (8 * dtype.itemsize))
    turns = [np.where((end >= lowest) & (end < lowest + period), 0, (end - lowest) // period) for end in integers[:2]]
    result = Range.between(integers.low - turns[0] * period, integers.high - turns[0] * period)
    is_held = np.maximum(integers.magnitude, result.magnitude) < EXACT_INTEGERS
    return result.unbounded_at(~((turns[0] == turns[1]) & is_held))


def reinterpreted(values: Range, source: np.dtype, result: np.dtype) -> Range:
    """The same bits in another type of the same size. Codes are in order only among numbers of one sign."""
    if source == result:
        return values
    if source.kind in "iub" and result.kind in "iub":
        return wrapped_to(values, result)
    has_one_sign = (values.low > 0) | (values.high < 0) | ((values.low == 0) & (source.kind in "iu"))
    is_known = has_one_sign & ~values.may_be_nan
    if source.kind in "iu":
        is_known = is_known & (values.magnitude < EXACT_INTEGERS)
    ends = (np.where(is_known, end, 1).astype(source).view(result).astype(np.float64) for end in values[:2])
    first, second = ends
    is_known = is_known & (np.signbit(first) == np.signbit(second)) & ~np.isnan(first + second)
    converted = Range.between(np.minimum(first, second), np.maximum(first, second))
    if result.kind in "iu":
        is_known = is_known & (converted.magnitude < EXACT_INTEGERS)
    return converted.unbounded_at(~is_known)
