"""The three helpers of the correctly rounded division sequence (CDNA3 manual, 12.11).

Their pseudo-code has errors, which docs/fidelity.md lists. These follow results from RDNA3 and RDNA4 cards.
"""

from functools import partial

import numpy as np

from emu.isa.amdgcn.alu.vector import Floats, f16, f32, f64, flag, vector
from emu.isa.amdgcn.generations import ALL, GFX9
from emu.isa.amdgcn.mode import Mode
from emu.isa.common import floats
from emu.native.lanes import Lanes, bits, fma, rarely

_SCALE = {f32: 2.0**64, f64: 2.0**128}
_WIDE_GAP = {f32: 96, f64: 768}  # between the exponents of numerator and denominator


def _is_extreme(numerator: Lanes, denominator: Lanes) -> Lanes:
    """No special case applies while both exponents lie in the middle third of their range."""
    info = np.finfo(numerator.dtype)
    lowest, count = info.maxexp - 1 - info.maxexp // 3, 2 * (info.maxexp // 3)
    distances = (floats.magnitude_bits(side) - (lowest << info.nmant) for side in (numerator, denominator))
    return np.maximum(*distances) >= count << info.nmant


@vector("v_div_scale_f32", (f32, flag), (f32,) * 3, floats=Floats.SELECTS, needs=ALL)
@vector("v_div_scale_f64", (f64, flag), (f64,) * 3, floats=Floats.SELECTS, needs=ALL)
def scale_operand(value: Lanes, denominator: Lanes, numerator: Lanes) -> tuple[Lanes, Lanes]:
    """`value` is one of the other two. The flag says that only one of them was scaled. Only exponent fields count."""
    dtype, info = value.dtype, np.finfo(value.dtype)
    top, bottom = floats.exponent_field(numerator), floats.exponent_field(denominator)

    def scaled() -> Lanes:
        up, is_denominator = dtype.type(_SCALE[dtype]), bits(value) == bits(denominator)
        huge_quotient, tiny_quotient = top - bottom >= _WIDE_GAP[dtype], bottom - top >= _WIDE_GAP[dtype]
        # In rising priority: when a rule holds, and the factor for this operand.
        rules = (
            (top <= info.nmant + 1, up),
            (tiny_quotient, np.where(is_denominator, 1, up)),
            (bottom >= 2 * info.maxexp - 3, np.where(tiny_quotient & ~is_denominator, 1, 1 / up)),
            (bottom == 0, up),
            (huge_quotient, np.where(is_denominator, up, 1)),
        )
        factor: Lanes = dtype.type(1)
        for holds, chosen in rules:
            factor = np.where(holds, chosen, factor)
        has_zero = (numerator == 0) | (denominator == 0)
        return np.where(has_zero, floats.default_nan(dtype), floats.settle_nans(value * factor, [value]))

    result = rarely(_is_extreme(numerator, denominator) | np.isnan(value), value, scaled)
    return result, np.abs(top - bottom) >= _WIDE_GAP[dtype]


def _sum_and_error(left: Lanes, right: Lanes) -> tuple[Lanes, Lanes]:
    total = left + right
    right_part = total - left
    return total, (left - (total - right_part)) + (right - right_part)


def _sign_of_error(a: Lanes, b: Lanes, c: Lanes, total: Lanes) -> Lanes:
    """A number with the sign of a * b + c - total, where `total` is that sum rounded, and tiny.

    This is Boldo and Muller's error of a fused multiply-add, on terms that are raised out of the reach of underflow.
    """
    up, is_a_smaller = 2.0 ** _WIDE_GAP[a.dtype], np.abs(a) < np.abs(b)
    smaller: Lanes = np.where(is_a_smaller, a, b)
    smaller, larger = smaller * up, np.where(is_a_smaller, b, a)
    product = smaller * larger
    partial_sum, low = _sum_and_error(c * up, fma(smaller, larger, -product))
    high, middle = _sum_and_error(product, partial_sum)
    has_vanished = (product == 0) & (smaller != 0)
    return np.where(has_vanished, floats.with_sign_of(smaller, product), ((high - total * up) + middle) + low)


def _scaled_down(a: Lanes, b: Lanes, c: Lanes, total: Lanes) -> Lanes:
    """With the one rounding of the hardware. Scaling the rounded `total` differs only on a tie, or if it overflowed."""
    up, step = _SCALE[a.dtype], np.finfo(a.dtype).smallest_subnormal
    small = total * (1 / up)
    lost = total - small * up

    def with_tie_broken() -> Lanes:
        error = _sign_of_error(a, b, c, total)
        is_beyond_tie = np.where(lost > 0, error > 0, error < 0)
        return np.where(is_beyond_tie, floats.with_sign_of(small + np.where(lost > 0, step, -step), total), small)

    result = rarely(np.abs(lost) == step * up / 2, small, with_tie_broken)
    # Beside so large a product, `c` can only break a tie, and so it needs no scaling.
    return np.where(np.isinf(total), fma(a * (1 / up), b, c), result)


_fused = partial(vector, reads_vcc=True, floats=Floats.KEEPS_INPUTS, is_fused=True, needs=ALL)


@_fused("v_div_fmas_f32", f32, (f32, f32, f32, flag))
@_fused("v_div_fmas_f64", f64, (f64, f64, f64, flag))
def fma_and_unscale(a: Lanes, b: Lanes, quotient: Lanes, was_scaled: Lanes) -> Lanes:
    total = fma(a, b, quotient)

    def unscaled() -> Lanes:
        has_infinite_factor = np.isinf(a) | np.isinf(b)
        scales_down = (np.abs(quotient) < 2) & ~has_infinite_factor
        return np.where(scales_down, _scaled_down(a, b, quotient, total), total * _SCALE[a.dtype])

    return rarely(was_scaled, total, unscaled)


_fixing = partial(vector, floats=Floats.RAW, takes_mode=True)


@_fixing("v_div_fixup_legacy_f16", f16, (f16,) * 3, needs=GFX9)
@_fixing("v_div_fixup_f16", f16, (f16,) * 3, keeps_half=True, needs=ALL)
@_fixing("v_div_fixup_f32", f32, (f32,) * 3, needs=ALL)
@_fixing("v_div_fixup_f64", f64, (f64,) * 3, needs=ALL)
def fix_special_cases(quotient: Lanes, denominator: Lanes, numerator: Lanes, mode: Mode) -> Lanes:
    """MODE never flushes the quotient."""
    info = np.finfo(quotient.dtype)
    if mode.flushes_inputs(quotient.dtype):
        denominator, numerator = floats.flush(denominator), floats.flush(numerator)

    def fixed() -> Lanes:
        is_zero = np.isinf(denominator) | (numerator == 0)
        if quotient.dtype != f16:
            gap = floats.exponent_field(numerator) - floats.exponent_field(denominator)
            is_zero = is_zero | (gap < info.minexp - info.nmant - 1)
        is_infinite = (denominator == 0) | np.isinf(numerator)
        # An overflow inside the sequence arrives as a NaN.
        magnitude = np.where(is_zero, 0, np.where(is_infinite | np.isnan(quotient), np.inf, quotient))
        result = floats.with_sign_of(magnitude, bits(numerator) ^ bits(denominator))
        is_invalid = (is_zero & is_infinite) | np.isnan(numerator) | np.isnan(denominator)
        return floats.settle_nans(np.where(is_invalid, np.nan, result), [numerator, denominator])

    usual = floats.with_sign_of(quotient, bits(numerator) ^ bits(denominator))
    return rarely(_is_extreme(numerator, denominator) | np.isnan(quotient), usual, fixed)
