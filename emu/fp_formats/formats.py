"""Floating-point formats as data."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from importlib import import_module
from types import MappingProxyType
from typing import Any

import numpy as np

from emu.errors import UsageError


class Specials(Enum):
    """Which codes are not finite numbers."""

    IEEE = "the top exponent holds infinity and NaN"
    NAN_AT_TOP = "no infinity; the largest magnitude is NaN"
    NAN_AT_MINUS_ZERO = "no infinity and no -0; the code of -0 is NaN"
    NONE = "no infinity and no NaN"


@cache
def named_dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes is loaded only for a type that needs it: that takes longer than a small script's kernels do."""
    return np.dtype(getattr(np, name, None) or getattr(import_module("ml_dtypes"), name))


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials = field(repr=False)
    _storage: str = field(repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)
    padding_bits: int = field(default=0, repr=False)  # unused bits below the fraction
    is_signed: bool = field(default=True, repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy or ml_dtypes type that stores it."""
        return named_dtype(self._storage)

    @property
    def is_scale(self) -> bool:
        """Powers of two alone: no sign, no zero and no subnormals."""
        return self.fraction_bits == 0

    @property
    def bits(self) -> int:
        return self.is_signed + self.exponent_bits + self.fraction_bits + self.padding_bits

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


F32 = Format("f32", 8, 23, 127, Specials.IEEE, "float32", ("fp32",))
TF32 = Format("tf32", 8, 10, 127, Specials.IEEE, "float32", ("xf32",), padding_bits=13)
BF16 = Format("bf16", 8, 7, 127, Specials.IEEE, "bfloat16")
F16 = Format("f16", 5, 10, 15, Specials.IEEE, "float16", ("fp16",))
E5M2 = Format("e5m2", 5, 2, 15, Specials.IEEE, "float8_e5m2", ("fp8e5", "float8e5"))
E4M3FN = Format("e4m3fn", 4, 3, 7, Specials.NAN_AT_TOP, "float8_e4m3fn", ("fp8e4nv", "float8e4nv"))
E5M2FNUZ = Format("e5m2fnuz", 5, 2, 16, Specials.NAN_AT_MINUS_ZERO, "float8_e5m2fnuz", ("fp8e5b16", "float8e5b16"))
E4M3FNUZ = Format("e4m3fnuz", 4, 3, 8, Specials.NAN_AT_MINUS_ZERO, "float8_e4m3fnuz", ("fp8e4b8", "float8e4b8"))
E3M2 = Format("e3m2", 3, 2, 3, Specials.NONE, "float6_e3m2fn")
E2M3 = Format("e2m3", 2, 3, 1, Specials.NONE, "float6_e2m3fn")
E2M1 = Format("e2m1", 2, 1, 1, Specials.NONE, "float4_e2m1fn", ("float4_e2m1fn_x2",))
E8M0 = Format("e8m0", 8, 0, 127, Specials.NAN_AT_TOP, "float8_e8m0fnu", is_signed=False)
E5M3 = Format("e5m3", 5, 3, 15, Specials.NAN_AT_TOP, "float8_e5m3fnu", is_signed=False)

FORMATS = MappingProxyType(
    {fmt.name: fmt for fmt in (F32, TF32, BF16, F16, E5M2, E4M3FN, E5M2FNUZ, E4M3FNUZ, E3M2, E2M3, E2M1, E8M0, E5M3)}
)
# The element formats of OCP microscaling, in the order in which matrix instructions number them.
MX_FORMATS = (E4M3FN, E5M2, E2M3, E3M2, E2M1)
# In reverse, so that float32 means f32.
_BY_NAME = {name: fmt for fmt in [*FORMATS.values()][::-1] for name in (fmt.name, fmt._storage, *fmt.aliases)}


def get_format(name: Any) -> Format:
    """By its name, or by its NumPy, ml_dtypes, torch or Triton type."""
    if isinstance(name, Format):
        return name
    text = name.__name__ if isinstance(name, type) else str(name)
    if (fmt := _BY_NAME.get(text.lower().rpartition(".")[2])) is None:
        raise UsageError(f"unknown format {text!r}; the formats are {', '.join(FORMATS)}")
    return fmt
