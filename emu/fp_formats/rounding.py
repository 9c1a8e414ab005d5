"""Rounding to a format and widening from it, on lanes: the one definition behind every conversion."""

from enum import StrEnum

import numpy as np

from emu.fp_formats.formats import F16, Format, Specials
from emu.native.lanes import Lanes, bits, signed, width


class Rounding(StrEnum):
    NEAREST_EVEN = "nearest_even"
    TOWARD_ZERO = "toward_zero"
    UP = "up"
    DOWN = "down"
    STOCHASTIC = "stochastic"


def round_to_codes(value: Lanes, fmt: Format, rounding: Rounding, saturate: bool, random: Lanes = None) -> Lanes:
    """Codes for float32 or float64 lanes, as unsigned integers of the same width.

    f32, e8m0 and stochastic rounding need float64 lanes.
    """
    source = np.finfo(value.dtype)
    negative = signed(value) < 0
    magnitude = bits(np.abs(value))
    first_normal = source.maxexp - 1 + fmt.lowest_exponent
    field = np.minimum(np.maximum(magnitude >> source.nmant, 1), first_normal)
    # Normal results keep their exponent field above the fraction, so that a carry moves into it.
    scaled = magnitude - ((field - 1) << source.nmant)
    dropped = source.nmant - fmt.fraction_bits + (first_normal - field)
    if rounding is not Rounding.STOCHASTIC:
        dropped = np.minimum(dropped, source.nmant + 2)
    below = (1 << dropped) - 1
    if rounding is Rounding.NEAREST_EVEN:
        # With no fraction bits both neighbours are odd, and IEEE 754 takes the larger.
        is_odd = 1 if fmt.is_scale else (scaled >> dropped) & 1
        code = (scaled + (below >> 1) + is_odd) >> dropped
    elif rounding is Rounding.STOCHASTIC:
        rest, count = scaled & below, width(random)
        leading = np.where(dropped >= count, rest >> (dropped - count), rest << (count - dropped))
        code = (scaled >> dropped) + ((leading + random) >> count)
    else:
        outward = (negative & (rounding is Rounding.DOWN)) | (~negative & (rounding is Rounding.UP))
        code = (scaled + np.where(outward, below, 0)) >> dropped
        code = np.where(~outward & np.isfinite(value), np.minimum(code, fmt.max_code + fmt.is_scale), code)
    if fmt.is_scale:
        # It has no code for zero, so its codes are one lower than those counted here.
        is_invalid = ~(value >= 0 if saturate else value > 0)
        return _with_specials(np.maximum(code, 1) - 1, negative & False, is_invalid, fmt, saturate)
    if not fmt.is_signed:
        return _with_specials(code, negative & False, ~(value >= 0), fmt, saturate)
    return _with_specials(code, negative, np.isnan(value), fmt, saturate) << fmt.padding_bits


def _with_specials(code: Lanes, negative: Lanes, is_nan: Lanes, fmt: Format, saturate: bool) -> Lanes:
    # The code after the largest finite one is infinity where there is one, and otherwise NaN.
    beyond = fmt.max_code + 1
    code = np.minimum(code, fmt.max_code if saturate or fmt.specials is Specials.NONE else beyond)
    quiet = 1 << (fmt.fraction_bits - 1) if fmt.specials is Specials.IEEE else 0
    code = np.where(is_nan, beyond | quiet, code)
    if fmt.specials is Specials.NAN_AT_MINUS_ZERO:
        negative = negative & (code != 0)
    return np.where(negative, code | fmt.sign_bit, code)


def widen_codes(code: Lanes, fmt: Format) -> Lanes:
    """The float32 values of uint32 lanes that hold codes. Bits above the format are ignored."""
    if fmt is F16:
        return code.astype(np.uint16).view(np.float16).astype(np.float32)
    if fmt.is_scale:
        code = code & 255
        return np.where(code == 255, np.nan, np.where(code == 0, 2.0**-127, (code << 23).view(np.float32)))
    code = code >> fmt.padding_bits
    if fmt.exponent_bits == 8:
        return (code << (23 - fmt.fraction_bits)).view(np.float32)
    magnitude, sign = code & (fmt.sign_bit - 1), code & (fmt.sign_bit if fmt.is_signed else 0)
    normal = ((magnitude << (23 - fmt.fraction_bits)) + ((127 - fmt.bias) << 23)).view(np.float32)
    subnormal = signed(magnitude).astype(np.float32) * 2.0 ** (fmt.lowest_exponent - fmt.fraction_bits)
    value = np.where(magnitude >> fmt.fraction_bits == 0, subnormal, normal)
    if fmt.specials is Specials.NAN_AT_MINUS_ZERO:
        value = np.where((magnitude == 0) & (sign != 0), np.nan, value)
    elif fmt.specials is not Specials.NONE:
        value = np.where(magnitude > fmt.max_code, np.nan, value)
    if fmt.specials is Specials.IEEE:
        value = np.where(magnitude == fmt.max_code + 1, np.inf, value)
    return (bits(value) | (sign << (31 - fmt.exponent_bits - fmt.fraction_bits))).view(np.float32)
