"""What the quick steps share. They work in 32-bit lanes, and on two exponents at a time."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from emu.isa.matrix.rule import Factors, ScaledFactor
from emu.native.lanes import Lanes, bits, signed

_EXPONENT_BITS = 0x7F800000


def are_moderate(factors: Factors, highest: int = 50) -> Lanes:
    """Whether products of such factors, and the scales that align them, are normal float32 numbers."""
    magnitudes = [bits(item.value) & 0x7FFFFFFF for item in factors]
    # Taking 1 away makes a zero the largest.
    least, most = reduce(np.minimum, (item - 1 for item in magnitudes)), reduce(np.maximum, magnitudes)
    return (least >= ((127 - 50) << 23) - 1) & (most < (128 + highest) << 23)


def pack(distance: int, factors: Factors) -> list[Lanes]:
    """The parts of `Packed`. The exponents of a pair are `distance` apart."""
    exponents = [item.exponent for item in factors]
    firsts = [k for k in range(len(factors)) if k // distance % 2 == 0]
    pairs = [(exponents[k] & 0xFFFF) | (exponents[k + distance] << 16) for k in firsts]
    scales = [factors[0].scale] if isinstance(factors[0], ScaledFactor) else []
    return [*(item.value for item in factors), *pairs, *scales]


class Packed(NamedTuple):
    """The factors of A or B in one step."""

    values: Sequence[Lanes]
    pairs: Sequence[Lanes]  # of exponents
    scale: Lanes  # or None

    @classmethod
    def of(cls, parts: Sequence[Lanes]) -> "Packed":
        pairs, has_scale = divmod(len(parts), 3)
        return cls(parts[: 2 * pairs], parts[2 * pairs : 3 * pairs], parts[-1] if has_scale else None)


def _largest_pair(a: Sequence[Lanes], b: Sequence[Lanes]) -> Lanes:
    return reduce(np.maximum, (x.view(np.int16) + y.view(np.int16) for x, y in zip(a, b, strict=True))).view(np.int32)


def largest_exponents(a: Sequence[Lanes], b: Sequence[Lanes]) -> tuple[Lanes, Lanes]:
    """Of a product: among the first of each pair, and among the second."""
    pair = _largest_pair(a, b)
    return pair << 16 >> 16, pair >> 16


def largest_exponent(a: Sequence[Lanes], b: Sequence[Lanes]) -> Lanes:
    pair = _largest_pair(a, b)
    return np.maximum(pair << 16, pair) >> 16


def units_of(c: Lanes, finer: int) -> tuple[Lanes, Lanes]:
    """A finite float32 as a whole number of units that lie `finer` bits below its exponent; and that exponent."""
    field = np.maximum(signed(c) & _EXPONENT_BITS, 1 << 23)
    below_four = c * (field ^ _EXPONENT_BITS).view(np.float32)
    return (below_four * 2.0 ** (finer - 1)).astype(np.int32), (field >> 23) - 127
