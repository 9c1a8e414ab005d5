"""How the tensor cores of NVIDIA's Hopper accumulate."""

from functools import reduce

import numpy as np

from emu.fp_formats.formats import F16, Format
from emu.isa.common import floats
from emu.isa.matrix.rule import ZERO_EXPONENT, Factors, Rule, exact_products, round_to
from emu.native.lanes import Lanes, power_of_two

_NAN = np.uint32(0x7FFFFFFF).view(np.float32)


def _cut(value: Lanes, grid: Lanes) -> Lanes:
    """Toward zero, to a multiple of 2^grid."""
    return np.trunc(value * power_of_two(-grid, np.float64)) * power_of_two(grid, np.float64)


def hopper_rule(input_bits: int, result: Format) -> Rule:
    """One step for each instruction, whose K is 256 bits."""
    kept_in_terms, kept_in_result = (13, 13) if input_bits == 8 else (25, 23)

    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        c_exponent = np.maximum(floats.exponent_field(c) - 127, result.lowest_exponent)
        top = reduce(
            np.maximum,
            (x.exponent + y.exponent for x, y in zip(a, b, strict=True)),
            np.maximum(np.where(c == 0, ZERO_EXPONENT, c_exponent), result.lowest_exponent - 7),
        )
        # Infinities and NaNs pass through as they would in any sum.
        total = reduce(np.add, (_cut(term, top - kept_in_terms) for term in (c, *exact_products(a, b))))
        if result is not F16:
            total = _cut(total, np.clip(floats.exponent_field(total) - 1023, -126, 300) - kept_in_result)
        return np.where(np.isnan(total), _NAN, round_to(total, result) + 0.0)

    return Rule(256 // input_bits, step)
