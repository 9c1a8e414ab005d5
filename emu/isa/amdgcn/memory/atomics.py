"""What each atomic operation makes of the old value and its operands (CDNA3 manual, 9.2 and 12.12)."""

import operator
from dataclasses import dataclass
from functools import wraps

import numpy as np

from emu.fp_formats.formats import BF16
from emu.fp_formats.rounding import widen_codes
from emu.isa.amdgcn.alu.mode_floats import to_bfloat
from emu.isa.amdgcn.alu.vector import Compute, Type, f16, pack_halves
from emu.isa.amdgcn.mode import Mode
from emu.isa.common import floats
from emu.isa.common.words import low_bits_as
from emu.native.lanes import Lanes, bits


@dataclass(frozen=True)
class Atomic:
    compute: Compute
    dtype: Type
    operand_count: int = 1

    def combine(self, old: Lanes, *operands: Lanes) -> Lanes:
        """On raw bits."""
        return bits(self.compute(*(value.view(self.dtype) for value in (old, *operands))))


def exchange(old: Lanes, new: Lanes) -> Lanes:
    return new


def compare_and_swap(old: Lanes, new: Lanes, expected: Lanes) -> Lanes:
    return np.where(old == expected, new, old)


def increment(old: Lanes, limit: Lanes) -> Lanes:
    return np.where(old >= limit, 0, old + 1)


def decrement(old: Lanes, limit: Lanes) -> Lanes:
    return np.where((old == 0) | (old > limit), limit, old - 1)


def add_floats(old: Lanes, addend: Lanes) -> Lanes:
    return floats.settle_nans(old + addend, [old, addend])


def add_flushed(old: Lanes, addend: Lanes) -> Lanes:
    return floats.flush(add_floats(floats.flush(old), floats.flush(addend)))


def subtract_if_enough(old: Lanes, amount: Lanes) -> Lanes:
    return np.where(old >= amount, old - amount, old)


def subtract_down_to_zero(old: Lanes, amount: Lanes) -> Lanes:
    return np.maximum(old, amount) - amount


def selecting(choose: Compute, dtype: Type, is_gfx12: bool) -> Atomic:
    """A float minimum or maximum, which MODE does not steer. Of two NaNs, gfx12 takes the new and others the old."""
    mode = Mode(is_gfx11=True, is_gfx12=is_gfx12)

    @wraps(choose)
    def select(old: Lanes, new: Lanes) -> Lanes:
        return choose(new, old, mode) if is_gfx12 else choose(old, new, mode)

    return Atomic(select, dtype)


def add_f16_pairs(old: Lanes, addend: Lanes) -> Lanes:
    return pack_halves(*(add_floats(low_bits_as(old >> low, f16), low_bits_as(addend >> low, f16)) for low in (0, 16)))


def add_bf16_pairs(old: Lanes, addend: Lanes) -> Lanes:
    sums = (add_floats(widen_codes(old >> low, BF16), widen_codes(addend >> low, BF16)) for low in (0, 16))
    return pack_halves(*(to_bfloat(total, Mode()) for total in sums))


ARITHMETIC: dict[str, Compute] = {"add": operator.add, "sub": operator.sub, "inc": increment, "dec": decrement}
LOGIC: dict[str, Compute] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
