"""Floating-point formats as data."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np


class Specials(Enum):
    """Which codes are not finite numbers."""

    IEEE = "the top exponent holds infinity and NaN"
    NAN_AT_TOP = "no infinity; the largest magnitude is NaN"
    NAN_AT_MINUS_ZERO = "no infinity and no -0; the code of -0 is NaN"
    NONE = "no infinity and no NaN"


@dataclass(frozen=True)
class Format:
    name: str
    exponent_bits: int
    fraction_bits: int
    bias: int
    specials: Specials
    dtype: np.dtype[Any]  # the NumPy or ml_dtypes type that stores it
    padding_bits: int = 0  # unused bits below the fraction

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def lowest_exponent(self) -> int:
        """Of the smallest normal number."""
        return 1 - self.bias

    @property
    def max_code(self) -> int:
        """Of the largest finite value, without padding."""
        reserved = {Specials.IEEE: 1 << self.fraction_bits, Specials.NAN_AT_TOP: 1}.get(self.specials, 0)
        return self.sign_bit - 1 - reserved


F16 = Format("f16", 5, 10, 15, Specials.IEEE, np.dtype(np.float16))
BF16 = Format("bf16", 8, 7, 127, Specials.IEEE, np.dtype(ml_dtypes.bfloat16))
TF32 = Format("tf32", 8, 10, 127, Specials.IEEE, np.dtype(np.float32), padding_bits=13)
E4M3FN = Format("e4m3fn", 4, 3, 7, Specials.NAN_AT_TOP, np.dtype(ml_dtypes.float8_e4m3fn))
E5M2 = Format("e5m2", 5, 2, 15, Specials.IEEE, np.dtype(ml_dtypes.float8_e5m2))
E4M3FNUZ = Format("e4m3fnuz", 4, 3, 8, Specials.NAN_AT_MINUS_ZERO, np.dtype(ml_dtypes.float8_e4m3fnuz))
E5M2FNUZ = Format("e5m2fnuz", 5, 2, 16, Specials.NAN_AT_MINUS_ZERO, np.dtype(ml_dtypes.float8_e5m2fnuz))
