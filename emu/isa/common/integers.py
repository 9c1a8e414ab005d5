"""Integer arithmetic for both scalar and vector instructions."""

import numpy as np

from emu.native.lanes import Lanes, bits, leading_zeros, signed, trailing_zeros, width


def add_with_carry(a: Lanes, b: Lanes, carry: Lanes = None) -> tuple[Lanes, Lanes]:
    total = a + b
    if carry is None:
        return total, total < a
    with_carry = total + carry.astype(a.dtype)
    return with_carry, (total < a) | (with_carry < total)


def subtract_with_borrow(a: Lanes, b: Lanes, borrow: Lanes = None) -> tuple[Lanes, Lanes]:
    if borrow is None:
        return a - b, a < b
    return a - b - borrow.astype(a.dtype), (a < b) | (borrow & (a == b))


def multiply_wide(a: Lanes, b: Lanes) -> Lanes:
    wide = f"{a.dtype.kind}8"
    return a.astype(wide) * b.astype(wide)


def multiply_high(a: Lanes, b: Lanes) -> Lanes:
    return multiply_wide(a, b) >> 32


def shift_left(value: Lanes, amount: Lanes) -> Lanes:
    return value << (amount.astype(value.dtype) & (width(value) - 1))


def shift_right(value: Lanes, amount: Lanes) -> Lanes:
    return value >> (amount.astype(value.dtype) & (width(value) - 1))


def field_mask(count: Lanes, lowest: Lanes) -> Lanes:
    return shift_left((1 << (count & (width(count) - 1))) - 1, lowest)


def extract_field(value: Lanes, lowest: Lanes, count: Lanes) -> Lanes:
    """`count` bits from bit `lowest`, extended as the type of `value` says."""
    spare = width(value) - np.minimum(count, width(value)).astype(value.dtype)
    return ((value >> lowest.astype(value.dtype)) << spare) >> spare


def lowest_one(value: Lanes) -> Lanes:
    return np.where(value == 0, -1, signed(trailing_zeros(value)))


def highest_one(value: Lanes) -> Lanes:
    """Counted from the top bit; -1 if there is none."""
    return np.where(value == 0, -1, signed(leading_zeros(value)))


def first_unlike_sign(value: Lanes) -> Lanes:
    return highest_one(bits(value ^ (value >> (width(value) - 1))))
