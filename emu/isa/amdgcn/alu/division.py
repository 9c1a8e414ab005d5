"""The three helpers of the correctly rounded division sequence (CDNA3 manual, 12.11).

Their pseudo-code has errors; docs/fidelity.md lists them.
"""

import numpy as np

from emu.isa.amdgcn.alu.vector import Floats, f16, f32, f64, flag, vector
from emu.isa.amdgcn.generations import ALL, GFX9
from emu.isa.common import floats
from emu.native.lanes import Lanes, bits, fma, rarely

_SCALE = {f32: 2.0**64, f64: 2.0**128}
_HUGE_QUOTIENT = {f32: 96, f64: 768}
_TINY_NUMERATOR = {f32: 23, f64: 53}


@vector("v_div_scale_f32", (f32, flag), (f32,) * 3, floats=Floats.RAW, needs=ALL)
@vector("v_div_scale_f64", (f64, flag), (f64,) * 3, floats=Floats.RAW, needs=ALL)
def scale_operand(value: Lanes, denominator: Lanes, numerator: Lanes) -> tuple[Lanes, Lanes]:
    """`value` is one of the other two. The flag says that only one of them was scaled."""
    dtype = value.dtype
    up, smallest = dtype.type(_SCALE[dtype]), np.finfo(dtype).smallest_normal
    huge_quotient = floats.exponent_field(numerator) - floats.exponent_field(denominator) >= _HUGE_QUOTIENT[dtype]
    tiny_denominator = np.abs(denominator) < smallest
    huge_denominator = np.abs(denominator) > 1 / smallest
    tiny_quotient = np.abs(numerator / denominator) < smallest
    # In rising priority: when a rule holds, and the factor for this operand.
    rules = (
        (floats.exponent_field(numerator) <= _TINY_NUMERATOR[dtype], up),
        (tiny_quotient, np.where(value == numerator, up, 1)),
        (huge_denominator, np.where(tiny_quotient & (value != denominator), 1, 1 / up)),
        (tiny_denominator, up),
        (huge_quotient, np.where(value == denominator, up, 1)),
    )
    factor: Lanes = dtype.type(1)
    for holds, chosen in rules:
        factor = np.where(holds, chosen, factor)
    has_zero = (numerator == 0) | (denominator == 0)
    scaled = floats.settle_nans(np.where(has_zero, np.nan, value * factor), [value])
    return scaled, ~has_zero & (huge_quotient | (tiny_quotient & ~tiny_denominator))


@vector("v_div_fmas_f32", f32, (f32, f32, f32, flag), reads_vcc=True, floats=Floats.KEEPS_INPUTS, needs=ALL)
@vector("v_div_fmas_f64", f64, (f64, f64, f64, flag), reads_vcc=True, floats=Floats.KEEPS_INPUTS, needs=ALL)
def fma_and_unscale(a: Lanes, b: Lanes, quotient: Lanes, was_scaled: Lanes) -> Lanes:
    total, up = fma(a, b, quotient), _SCALE[a.dtype]

    def unscaled() -> Lanes:
        # The hardware rounds once. Rounding twice differs only on a tie, which the first error breaks.
        small = total * (1 / up)
        lost, error = total - small * up, fma(a, b, quotient - total)
        step = np.finfo(a.dtype).smallest_subnormal
        is_false_tie = (np.abs(lost) == step * up / 2) & np.where(lost > 0, error > 0, error < 0)
        small = np.where(is_false_tie, small + np.where(lost > 0, step, -step), small)
        return np.where(np.abs(quotient) >= 1, total * up, small)

    return rarely(was_scaled, total, unscaled)


@vector("v_div_fixup_legacy_f16", f16, (f16,) * 3, floats=Floats.SELECTS, needs=GFX9)
@vector("v_div_fixup_f16", f16, (f16,) * 3, floats=Floats.SELECTS, keeps_half=True, needs=ALL)
@vector("v_div_fixup_f32", f32, (f32,) * 3, floats=Floats.SELECTS, needs=ALL)
@vector("v_div_fixup_f64", f64, (f64,) * 3, floats=Floats.SELECTS, needs=ALL)
def fix_special_cases(quotient: Lanes, denominator: Lanes, numerator: Lanes) -> Lanes:
    info = np.finfo(quotient.dtype)
    gap = floats.exponent_field(numerator) - floats.exponent_field(denominator)
    is_zero = np.isinf(denominator) | (numerator == 0) | (gap < info.minexp - info.nmant - 1)
    is_infinite = (denominator == 0) | np.isinf(numerator)
    # An overflow inside the sequence arrives as a NaN.
    magnitude = np.where(is_zero, 0, np.where(is_infinite | np.isnan(quotient), np.inf, quotient))
    result = floats.with_sign_of(magnitude, bits(numerator) ^ bits(denominator))
    is_invalid = (is_zero & is_infinite) | np.isnan(numerator) | np.isnan(denominator)
    return floats.settle_nans(np.where(is_invalid, np.nan, result), [numerator, denominator])
