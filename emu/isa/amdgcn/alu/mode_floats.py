"""Float operations whose result depends on MODE."""

from collections.abc import Callable

import numpy as np

from emu.fp_formats.formats import BF16, Format
from emu.fp_formats.rounding import Rounding, round_to_codes
from emu.isa.amdgcn.mode import Mode
from emu.isa.common import floats
from emu.native.lanes import Lanes, bits, rarely


def maximum(a: Lanes, b: Lanes, mode: Mode) -> Lanes:
    # Equal values differ at most in the sign of zero.
    larger = np.where(a > b, bits(a), np.where(a == b, bits(a) & bits(b), bits(b)))
    return _prefer_numbers(larger.view(a.dtype), a, b, mode)


def minimum(a: Lanes, b: Lanes, mode: Mode) -> Lanes:
    smaller = np.where(a < b, bits(a), np.where(a == b, bits(a) | bits(b), bits(b)))
    return _prefer_numbers(smaller.view(a.dtype), a, b, mode)


def _prefer_numbers(ordered: Lanes, a: Lanes, b: Lanes, mode: Mode) -> Lanes:
    def unordered() -> Lanes:
        # Of two NaNs, CDNA2 to CDNA4 take the second.
        other = np.where(np.isnan(b), a, b) if mode.is_gfx11 else np.where(np.isnan(a), b, a)
        if mode.is_gfx12:
            return np.where(np.isnan(other), floats.quiet(a), other)
        if not mode.ieee:
            return other
        return np.where(
            floats.is_signalling(a), floats.quiet(a), np.where(floats.is_signalling(b), floats.quiet(b), other)
        )

    return rarely(np.isnan(a) | np.isnan(b), ordered, unordered)


def prefer_nans(choose: Callable[[Lanes, Lanes, Mode], Lanes], a: Lanes, b: Lanes, mode: Mode) -> Lanes:
    """Makes IEEE 754-2019's minimum or maximum of `choose`."""

    def unordered() -> Lanes:
        return floats.quiet(np.where(floats.is_signalling(a) | (np.isnan(a) & ~floats.is_signalling(b)), a, b))

    return rarely(np.isnan(a) | np.isnan(b), choose(a, b, mode), unordered)


def to_bfloat(value: Lanes, mode: Mode) -> Lanes:
    """From float32 or float64, as uint16. Only gfx1250 applies FP16_OVFL to bf16 (CDNA5 manual, 7.6 and 7.7)."""
    limited = floats.limit_finite(value, BF16.max) if mode.fp16_overflow and mode.is_gfx12 else value
    code = round_to_codes(limited, BF16, Rounding.NEAREST_EVEN, saturate=False).astype(np.uint32)
    return np.where(np.isnan(value), bits(floats.convert_nan(value, np.float32)) >> 16, code).astype(np.uint16)


def to_rdna4_byte(value: Lanes, fmt: Format, mode: Mode, random: Lanes = None) -> Lanes:
    """FP8 codes as RDNA4 cards give them: FP16_OVFL leaves an infinity alone, and every NaN has one code."""
    limited = floats.limit_finite(value, fmt.max) if mode.fp16_overflow else value
    signed_nans: Lanes = np.where(np.isnan(value), floats.default_nan(value.dtype), limited)
    if random is None:
        return round_to_codes(signed_nans, fmt, Rounding.NEAREST_EVEN, saturate=False)
    # It uses only as many random bits as a normal float32 loses.
    unused = 9 + fmt.fraction_bits
    return round_to_codes(signed_nans.astype(np.float64), fmt, Rounding.STOCHASTIC, False, random >> unused << unused)


def clamp_to_unit(value: Lanes, mode: Mode) -> Lanes:
    clamped = np.where(value > 1, 1, np.where(value > 0, value, 0))
    return clamped if mode.clamps_nan else np.where(np.isnan(value), value, clamped)
