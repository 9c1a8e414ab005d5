"""Float behaviour that many instructions have in common. NaN bits are chosen here, never left to the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.native.lanes import Lanes, bits, leading_zeros, power_of_two, rarely, signed, width


def sign_bit(dtype: Any) -> int:
    return 1 << (8 * np.dtype(dtype).itemsize - 1)


def quiet_bit(dtype: Any) -> int:
    return 1 << (int(np.finfo(dtype).nmant) - 1)


def default_nan(dtype: Any) -> Lanes:
    """What an invalid operation gives."""
    return quiet(np.array(-np.inf, dtype))


def quiet(value: Lanes) -> Lanes:
    return (bits(value) | quiet_bit(value.dtype)).view(value.dtype)


def is_signalling(value: Lanes) -> Lanes:
    return np.isnan(value) & (bits(value) & quiet_bit(value.dtype) == 0)


def exponent_field(value: Lanes) -> Lanes:
    return (bits(np.abs(value)) >> np.finfo(value.dtype).nmant).astype(np.int32)


def magnitude_bits(value: Lanes) -> Lanes:
    return bits(value) & (sign_bit(value.dtype) - 1)


def with_sign_of(value: Lanes, sign: Lanes) -> Lanes:
    return (magnitude_bits(value) | (bits(sign) & sign_bit(value.dtype))).view(value.dtype)


def flush(value: Lanes) -> Lanes:
    """Subnormals become zeros of the same sign."""
    is_tiny = magnitude_bits(value) < 2 * quiet_bit(value.dtype)
    return np.where(is_tiny, bits(value) & sign_bit(value.dtype), bits(value)).view(value.dtype)


def convert_nan(value: Lanes, dtype: Any) -> Lanes:
    """A NaN in another type, quieted, with its sign and as much of its payload as fits."""
    old, new, code = np.finfo(value.dtype), np.finfo(dtype), f"u{np.dtype(dtype).itemsize}"
    fraction = bits(value) & ((1 << old.nmant) - 1)
    if new.nmant < old.nmant:
        payload = (fraction >> (old.nmant - new.nmant)).astype(code)
    else:
        payload = fraction.astype(code) << (new.nmant - old.nmant)
    sign = (signed(value) < 0).astype(code) << (new.bits - 1)
    return (payload | sign | magnitude_bits(default_nan(dtype))).view(dtype)


def settle_nans(result: Lanes, inputs: Sequence[Lanes], is_fused: bool = False) -> Lanes:
    """A NaN result is the first NaN input, quieted, or else the default NaN (CDNA3 manual, 9.2.3).

    In a fused multiply-add, zero times infinity gives the default NaN even if the addend is a NaN.
    """

    def first_nan() -> Lanes:
        chosen = default_nan(result.dtype)
        for value in reversed(inputs):
            if value.dtype.kind == "f":
                chosen = np.where(np.isnan(value), convert_nan(value, result.dtype), chosen)
        if is_fused:
            a, b = inputs[:2]
            is_invalid = ((a == 0) & np.isinf(b)) | (np.isinf(a) & (b == 0))
            chosen = np.where(is_invalid, default_nan(result.dtype), chosen)
        return chosen

    return rarely(np.isnan(result), result, first_nan)


def limit_finite(value: Lanes, largest: float) -> Lanes:
    """Saturation, done before rounding: only true infinities stay beyond the largest value."""
    is_beyond = np.isfinite(value) & (np.abs(value) > largest)
    return np.where(is_beyond, with_sign_of(value.dtype.type(largest), value), value)


def ldexp(value: Lanes, exponent: Lanes) -> Lanes:
    """value * 2^exponent with one rounding."""
    if value.dtype != np.float64:
        wider, reach = (np.float32, 60) if value.dtype == np.float16 else (np.float64, 300)

        def widened() -> Lanes:
            scale = power_of_two(np.clip(exponent.astype(np.int32), -reach, reach), wider)
            return (value.astype(wider) * scale).astype(value.dtype)

        if value.dtype == np.float16:
            return widened()
        return rarely(bits(exponent + 126) > 252, value * power_of_two(exponent, np.float32), widened)
    # Downward steps stop 53 short of the range, so that only the last multiplication can round.
    for _ in range(2):
        step = np.where(exponent > 1023, 1023, np.where(exponent < -1022, -969, exponent & 0))
        value, exponent = value * power_of_two(step, np.float64), exponent - step
    return value * power_of_two(np.clip(exponent, -1022, 1023), np.float64)


def frexp(value: Lanes) -> tuple[Lanes, Lanes]:
    """A fraction in [0.5, 1) and an int32 exponent. Zero, infinity and NaN stay, with exponent 0."""
    info, magnitude = np.finfo(value.dtype), magnitude_bits(value)
    exponent_bits = width(value) - 1 - info.nmant
    shift = np.maximum(leading_zeros(magnitude), exponent_bits) - exponent_bits
    fraction = ((magnitude << shift) & ((1 << info.nmant) - 1)) | ((info.maxexp - 2) << info.nmant)
    exponent = np.maximum(exponent_field(value), 1) - shift.astype(np.int32) - (info.maxexp - 2)
    ordinary = np.isfinite(value) & (magnitude != 0)
    return np.where(ordinary, with_sign_of(fraction.view(value.dtype), value), value), np.where(ordinary, exponent, 0)
