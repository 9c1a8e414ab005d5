"""Floating-point formats as data."""

from dataclasses import dataclass, field
from enum import Enum
from types import MappingProxyType
from typing import Any

import ml_dtypes
import numpy as np

from emu.errors import UsageError


class Specials(Enum):
    """Which codes are not finite numbers."""

    IEEE = "the top exponent holds infinity and NaN"
    NAN_AT_TOP = "no infinity; the largest magnitude is NaN"
    NAN_AT_MINUS_ZERO = "no infinity and no -0; the code of -0 is NaN"
    NONE = "no infinity and no NaN"


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials = field(repr=False)
    dtype: np.dtype[Any] = field(repr=False)  # the NumPy or ml_dtypes type that stores it
    aliases: tuple[str, ...] = field(default=(), repr=False)
    padding_bits: int = field(default=0, repr=False)  # unused bits below the fraction

    @property
    def is_scale(self) -> bool:
        """Powers of two alone: no sign, no zero and no subnormals."""
        return self.fraction_bits == 0

    @property
    def bits(self) -> int:
        return (not self.is_scale) + self.exponent_bits + self.fraction_bits + self.padding_bits

    @property
    def code_dtype(self) -> np.dtype[Any]:
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def has_nan(self) -> bool:
        return self.specials is not Specials.NONE

    @property
    def has_infinity(self) -> bool:
        return self.specials is Specials.IEEE

    @property
    def sign_bit(self) -> int:
        """Without padding, as is `max_code`."""
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def max_code(self) -> int:
        """Of the largest finite value."""
        reserved = {Specials.IEEE: 1 << self.fraction_bits, Specials.NAN_AT_TOP: 1}.get(self.specials, 0)
        return self.sign_bit - 1 - reserved

    @property
    def lowest_exponent(self) -> int:
        """Of the smallest normal number."""
        return (not self.is_scale) - self.bias

    @property
    def highest_exponent(self) -> int:
        return (self.max_code >> self.fraction_bits) - self.bias

    @property
    def max(self) -> float:
        unit = 1 << self.fraction_bits
        return (1 + self.max_code % unit / unit) * 2.0**self.highest_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.lowest_exponent

    @property
    def smallest_positive(self) -> float:
        return 2.0 ** (self.lowest_exponent - self.fraction_bits)


def _format(
    name: str, exponent: int, fraction: int, bias: int, specials: Specials, dtype: Any, *aliases: str
) -> Format:
    return Format(name, exponent, fraction, bias, specials, np.dtype(dtype), (np.dtype(dtype).name, *aliases))


F32 = _format("f32", 8, 23, 127, Specials.IEEE, np.float32, "fp32")
TF32 = Format("tf32", 8, 10, 127, Specials.IEEE, np.dtype(np.float32), ("xf32",), padding_bits=13)
BF16 = _format("bf16", 8, 7, 127, Specials.IEEE, ml_dtypes.bfloat16)
F16 = _format("f16", 5, 10, 15, Specials.IEEE, np.float16, "fp16")
E5M2 = _format("e5m2", 5, 2, 15, Specials.IEEE, ml_dtypes.float8_e5m2, "fp8e5", "float8e5")
E4M3FN = _format("e4m3fn", 4, 3, 7, Specials.NAN_AT_TOP, ml_dtypes.float8_e4m3fn, "fp8e4nv", "float8e4nv")
E5M2FNUZ = _format(
    "e5m2fnuz", 5, 2, 16, Specials.NAN_AT_MINUS_ZERO, ml_dtypes.float8_e5m2fnuz, "fp8e5b16", "float8e5b16"
)
E4M3FNUZ = _format("e4m3fnuz", 4, 3, 8, Specials.NAN_AT_MINUS_ZERO, ml_dtypes.float8_e4m3fnuz, "fp8e4b8", "float8e4b8")
E3M2 = _format("e3m2", 3, 2, 3, Specials.NONE, ml_dtypes.float6_e3m2fn)
E2M3 = _format("e2m3", 2, 3, 1, Specials.NONE, ml_dtypes.float6_e2m3fn)
E2M1 = _format("e2m1", 2, 1, 1, Specials.NONE, ml_dtypes.float4_e2m1fn, "float4_e2m1fn_x2")
E8M0 = _format("e8m0", 8, 0, 127, Specials.NAN_AT_TOP, ml_dtypes.float8_e8m0fnu)

FORMATS = MappingProxyType(
    {fmt.name: fmt for fmt in (F32, TF32, BF16, F16, E5M2, E4M3FN, E5M2FNUZ, E4M3FNUZ, E3M2, E2M3, E2M1, E8M0)}
)
# The element formats of OCP microscaling, in the order in which matrix instructions number them.
MX_FORMATS = (E4M3FN, E5M2, E2M3, E3M2, E2M1)
_BY_NAME = {name: fmt for fmt in FORMATS.values() for name in (fmt.name, *fmt.aliases)}


def get_format(name: Any) -> Format:
    """By its name, or by its NumPy, ml_dtypes, torch or Triton type."""
    if isinstance(name, Format):
        return name
    text = name.__name__ if isinstance(name, type) else str(name)
    if (fmt := _BY_NAME.get(text.lower().rpartition(".")[2])) is None:
        raise UsageError(f"unknown format {text!r}; the formats are {', '.join(FORMATS)}")
    return fmt
