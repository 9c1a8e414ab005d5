"""Vector integer and bit operations (CDNA3 manual, 12.7 to 12.11; CDNA5 manual, 15.7 to 15.12)."""

import operator
from functools import partial

import numpy as np

from emu.isa.amdgcn.alu.vector import Compute, Type, flag, i16, i32, i64, suffix, u16, u32, u64, vector
from emu.isa.amdgcn.generations import ALL, GFX9, GFX942, GFX950, GFX1250, SINCE_GFX11
from emu.isa.common import integers
from emu.isa.common.items import pack_items, unpack_items
from emu.isa.interface import Shuffle
from emu.native.lanes import Lanes, bits, pick_bytes, rarely, reverse_bits, signed

_BITWISE_AND_PACKING = GFX950 | GFX1250

vector("v_mov_b16", u16, (u16,), needs=SINCE_GFX11)(lambda a: a)
vector("v_mov_b32", u32, (u32,), needs=ALL)(lambda a: a)
vector("v_mov_b64", u64, (u64,), needs=GFX942 | GFX950 | GFX1250)(lambda a: a)
for _name in ("read", "write", "mov"):
    vector(f"v_accvgpr_{_name}_b32", u32, (u32,), needs=GFX9)(lambda a: a)


@vector("v_cndmask_b16", u16, (u16, u16, flag), needs=SINCE_GFX11)
@vector("v_cndmask_b32", u32, (u32, u32, flag), needs=ALL)
def choose(if_clear: Lanes, if_set: Lanes, condition: Lanes) -> Lanes:
    return np.where(condition, if_set, if_clear)


for _type in (u16, i16):
    _wide = np.dtype(f"{_type.kind}4")
    vector(f"v_cvt_{suffix(_wide)}_{suffix(_type)}", _wide, (_type,), needs=SINCE_GFX11)(lambda a: a)

# Bits

for _type, _needs in ((u32, ALL), (u16, SINCE_GFX11)):
    vector(f"v_not_b{8 * _type.itemsize}", _type, (_type,), needs=_needs)(operator.invert)
    for _name, _logic in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
        vector(f"v_{_name}_b{8 * _type.itemsize}", _type, (_type, _type), needs=_needs)(_logic)
vector("v_xor3_b32", u32, (u32, u32, u32), needs=SINCE_GFX11)(lambda a, b, c: a ^ b ^ c)
vector("v_xnor_b32", u32, (u32, u32), needs=ALL)(lambda a, b: ~(a ^ b))
vector("v_or3_b32", u32, (u32, u32, u32), needs=ALL)(lambda a, b, c: a | b | c)
vector("v_and_or_b32", u32, (u32, u32, u32), needs=ALL)(lambda a, b, c: (a & b) | c)
vector("v_bfi_b32", u32, (u32, u32, u32), needs=ALL)(lambda mask, inserted, base: (mask & inserted) | (~mask & base))
vector("v_bfm_b32", u32, (u32, u32), needs=ALL)(integers.field_mask)
vector("v_bfrev_b32", u32, (u32,), needs=ALL)(reverse_bits)
vector("v_bcnt_u32_b32", u32, (u32, u32), needs=ALL)(lambda value, addend: np.bitwise_count(value) + addend)
vector("v_ffbh_u32", i32, (u32,), needs=ALL)(integers.highest_one)
vector("v_ffbh_i32", i32, (i32,), needs=ALL)(integers.first_unlike_sign)
vector("v_ffbl_b32", i32, (u32,), needs=ALL)(integers.lowest_one)


@vector("v_bitop3_b16", u16, (u16,) * 4, immediate="bitop3", keeps_half=True, needs=_BITWISE_AND_PACKING)
@vector("v_bitop3_b32", u32, (u32,) * 4, immediate="bitop3", needs=_BITWISE_AND_PACKING)
def look_up_bits(a: Lanes, b: Lanes, c: Lanes, truth_table: Lanes) -> Lanes:
    entries = [0 - ((truth_table >> index) & 1) for index in range(8)]
    for selector in (c, b, a):
        entries = [(~selector & low) | (selector & high) for low, high in zip(entries[::2], entries[1::2], strict=True)]
    return entries[0]


def shift_and_pack(lowest: int, low: Lanes, high: Lanes, amount: Lanes) -> Lanes:
    low, high = (np.clip(integers.shift_right(value, amount), lowest, lowest + 255) & 255 for value in (low, high))
    return low | (high << 8)


for _name, _lowest in (("i8", -128), ("u8", 0)):
    vector(f"v_ashr_pk_{_name}_i32", u16, (i32, i32, u32), keeps_half=True, needs=_BITWISE_AND_PACKING)(
        partial(shift_and_pack, _lowest)
    )


@vector("v_sat_pk_u8_i16", u16, (u32,), needs=ALL)
def saturate_halves(word: Lanes) -> Lanes:
    return shift_and_pack(0, signed(word << 16), signed(word), u32.type(16))


def saturate_bytes(lowest: int, word: Lanes) -> Lanes:
    values = ((word << spare) >> 24 for spare in (24, 16, 8, 0))
    return pack_items([np.clip(value, lowest, lowest + 15) for value in values], 4)[0]


vector("v_sat_pk4_i4_i8", u16, (i32,), needs=GFX1250)(partial(saturate_bytes, -8))
vector("v_sat_pk4_u4_u8", u16, (u32,), needs=GFX1250)(partial(saturate_bytes, 0))


@vector("v_bfe_u32", u32, (u32, u32, u32), needs=ALL)
@vector("v_bfe_i32", i32, (i32, u32, u32), needs=ALL)
def extract_field(value: Lanes, lowest: Lanes, count: Lanes) -> Lanes:
    return integers.extract_field(value, lowest & 31, count & 31)


@vector("v_lshlrev_b16", u16, (u16, u16), packed="v_pk_lshlrev_b16", swapped_on=GFX9, needs=ALL)
@vector("v_lshlrev_b32", u32, (u32, u32), swapped_on=GFX9, needs=ALL)
@vector("v_lshlrev_b64", u64, (u32, u64), needs=ALL)
def shift_left(amount: Lanes, value: Lanes) -> Lanes:
    return integers.shift_left(value, amount)


@vector("v_lshrrev_b16", u16, (u16, u16), packed="v_pk_lshrrev_b16", swapped_on=GFX9, needs=ALL)
@vector("v_lshrrev_b32", u32, (u32, u32), swapped_on=GFX9, needs=ALL)
@vector("v_lshrrev_b64", u64, (u32, u64), needs=ALL)
@vector("v_ashrrev_i16", i16, (u16, i16), packed="v_pk_ashrrev_i16", swapped_on=GFX9, needs=ALL)
@vector("v_ashrrev_i32", i32, (u32, i32), swapped_on=GFX9, needs=ALL)
@vector("v_ashrrev_i64", i64, (u32, i64), needs=ALL)
def shift_right(amount: Lanes, value: Lanes) -> Lanes:
    return integers.shift_right(value, amount)


@vector("v_lshl_or_b32", u32, (u32, u32, u32), needs=ALL)
def shift_then_or(value: Lanes, amount: Lanes, other: Lanes) -> Lanes:
    return (value << (amount & 31)) | other


@vector("v_alignbit_b32", u32, (u32, u32, u32), needs=ALL)
def funnel_shift(high: Lanes, low: Lanes, amount: Lanes) -> Lanes:
    return (low >> (amount & 31)) | (high << (32 - (amount & 31)))


vector("v_alignbyte_b32", u32, (u32, u32, u32), needs=ALL)(lambda high, low, count: funnel_shift(high, low, count << 3))


@vector("v_perm_b32", u32, (u32, u32, u32), shuffle=Shuffle.BYTES, needs=ALL)
def permute_bytes(high: Lanes, low: Lanes, selectors: Lanes) -> Lanes:
    def picked(selector: Lanes) -> Lanes:
        byte = np.where(selector & 4 == 0, low, high) >> ((selector & 3) << 3)
        # Selectors 8 to 11 spread the sign of a 16-bit half.
        half = np.where(selector & 2 == 0, low, high) << (16 - ((selector & 1) << 4))
        fill = np.where(selector < 12, signed(half) < 0, selector > 12)
        return np.where(selector < 8, byte, 0 - fill.astype(u32)) & 255

    # Compilers use little else than selectors 0 to 7, which copy a byte, and 12, which gives zero.
    codes = (selectors | 0).view(np.uint8)  # a broadcast array has no such view
    from_high, is_cleared = (np.where(flags, np.uint8(255), 0).view(u32) for flags in (codes > 3, codes == 12))
    usual = ((pick_bytes(high, selectors) & from_high) | (pick_bytes(low, selectors) & ~from_high)) & ~is_cleared
    is_other = selectors & ~is_cleared & 0xF8F8F8F8 != 0
    return rarely(is_other, usual, lambda: sum(picked((selectors >> shift) & 255) << shift for shift in (0, 8, 16, 24)))


# Sums


def subtract_reversed(a: Lanes, b: Lanes) -> Lanes:
    return b - a


# Since gfx11 the assembler takes the 16-bit ones only by their new names.
_on_halves = partial(vector, saturates=True, needs=GFX9, packed_needs=ALL)
for _name, _compute in (("add", operator.add), ("sub", operator.sub)):
    _on_halves(f"v_{_name}_u16", u16, (u16, u16), packed=f"v_pk_{_name}_u16")(_compute)
    _on_halves(f"v_{_name}_i16", i16, (i16, i16), packed=f"v_pk_{_name}_i16", keeps_half=True)(_compute)
    vector(f"v_{_name}_u32", u32, (u32, u32), saturates=True, needs=ALL)(_compute)
    vector(f"v_{_name}_i32", i32, (i32, i32), saturates=True, needs=ALL)(_compute)
    vector(f"v_{_name}_nc_u64", u64, (u64, u64), needs=GFX1250)(_compute)
vector("v_subrev_u16", u16, (u16, u16), saturates=True, swapped_on=ALL, needs=GFX9)(subtract_reversed)
vector("v_subrev_u32", u32, (u32, u32), saturates=True, swapped_on=ALL, needs=ALL)(subtract_reversed)
vector("v_add3_u32", u32, (u32, u32, u32), needs=ALL)(lambda a, b, c: a + b + c)
vector("v_xad_u32", u32, (u32, u32, u32), needs=ALL)(lambda a, b, addend: (a ^ b) + addend)
vector("v_add_lshl_u32", u32, (u32, u32, u32), needs=ALL)(lambda a, b, amount: (a + b) << (amount & 31))
vector("v_sad_u32", u32, (u32, u32, u32), saturates=True, needs=ALL)(
    lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c
)


def sum_differences(size: int, values: Lanes, references: Lanes, skips_zeros: bool = False) -> Lanes:
    total: Lanes = 0
    for pair in zip(unpack_items([values], size), unpack_items([references], size), strict=True):
        value, reference = (item & ((1 << size) - 1) for item in pair)
        difference = np.maximum(value, reference) - np.minimum(value, reference)
        total = total + (np.where(reference == 0, 0, difference) if skips_zeros else difference)
    return total


_summing = partial(vector, results=u32, operands=(u32, u32, u32), needs=ALL)
_summing("v_sad_u8")(lambda a, b, addend: sum_differences(8, a, b) + addend)
_summing("v_sad_hi_u8")(lambda a, b, addend: (sum_differences(8, a, b) << 16) + addend)
_summing("v_sad_u16")(lambda a, b, addend: sum_differences(16, a, b) + addend)
_summing("v_msad_u8")(lambda a, b, addend: sum_differences(8, a, b, skips_zeros=True) + addend)

vector("v_add_co_u32", (u32, flag), (u32, u32), needs=ALL)(integers.add_with_carry)
vector("v_addc_co_u32", (u32, flag), (u32, u32, flag), needs=GFX9)(integers.add_with_carry)
vector("v_sub_co_u32", (u32, flag), (u32, u32), needs=ALL)(integers.subtract_with_borrow)
vector("v_subb_co_u32", (u32, flag), (u32, u32, flag), needs=GFX9)(integers.subtract_with_borrow)


@vector("v_subrev_co_u32", (u32, flag), (u32, u32), swapped_on=ALL, needs=ALL)
@vector("v_subbrev_co_u32", (u32, flag), (u32, u32, flag), swapped_on=ALL, needs=GFX9)
def subtract_reversed_with_borrow(a: Lanes, b: Lanes, borrow: Lanes = None) -> tuple[Lanes, Lanes]:
    return integers.subtract_with_borrow(b, a, borrow)


@vector("v_lshl_add_u32", u32, (u32, u32, u32), needs=ALL)
def shift_then_add(value: Lanes, amount: Lanes, addend: Lanes) -> Lanes:
    return (value << (amount & 31)) + addend


@vector("v_lshl_add_u64", u64, (u64, u32, u64), needs=GFX942 | GFX950 | GFX1250)
def shift_then_add_wide(value: Lanes, amount: Lanes, addend: Lanes) -> Lanes:
    # The hardware shifts by at most 4 and takes larger counts as 0.
    return (value << np.where(amount & 7 > 4, 0, amount & 7)) + addend


# Products


def low_24(value: Lanes) -> Lanes:
    return (value << 8) >> 8


_half_product = partial(vector, "v_mul_lo_u16", u16, (u16, u16), packed="v_pk_mul_lo_u16")
_half_product(saturates=True, needs=GFX9)(operator.mul)
# From gfx11 `clamp` is refused: the manuals say that it saturates, and a published model of the cards ignores it.
_half_product(needs=SINCE_GFX11)(operator.mul)
vector("v_mul_lo_u32", u32, (u32, u32), needs=ALL)(operator.mul)
vector("v_mul_u64", u64, (u64, u64), needs=GFX1250)(operator.mul)
for _type, _half in ((u32, u16), (i32, i16)):
    _name, _narrow = suffix(_type), f"{_type.kind}24"
    vector(f"v_mul_hi_{_name}", _type, (_type, _type), needs=ALL)(integers.multiply_high)
    vector(f"v_mul_{_name}_{_narrow}", _type, (_type, _type), needs=ALL)(lambda a, b: low_24(a) * low_24(b))
    vector(f"v_mul_hi_{_name}_{_narrow}", _type, (_type, _type), needs=ALL)(
        lambda a, b: integers.multiply_high(low_24(a), low_24(b))
    )
    vector(f"v_mad_{_name}_{_narrow}", _type, (_type,) * 3, needs=ALL)(lambda a, b, c: low_24(a) * low_24(b) + c)
    vector(f"v_mad_{_name}_{suffix(_half)}", _type, (_half, _half, _type), saturates=True, needs=ALL)(
        lambda a, b, c: a.astype(c.dtype) * b + c
    )


@vector("v_mad_u32", u32, (u32,) * 3, needs=GFX1250)
@vector("v_mad_legacy_u16", u16, (u16,) * 3, saturates=True, needs=GFX9)
@vector("v_mad_legacy_i16", i16, (i16,) * 3, saturates=True, needs=GFX9)
@vector("v_mad_u16", u16, (u16,) * 3, packed="v_pk_mad_u16", saturates=True, keeps_half=True, needs=ALL)
@vector("v_mad_i16", i16, (i16,) * 3, packed="v_pk_mad_i16", saturates=True, keeps_half=True, needs=ALL)
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return a * b + c


@vector("v_mad_nc_u64_u32", u64, (u32, u32, u64), needs=GFX1250)
@vector("v_mad_nc_i64_i32", i64, (i32, i32, i64), needs=GFX1250)
def multiply_add_without_carry(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return integers.multiply_wide(a, b) + c


@vector("v_mad_u64_u32", (u64, flag), (u32, u32, u64), needs=ALL)
def multiply_add_wide(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    return integers.add_with_carry(integers.multiply_wide(a, b), c)


@vector("v_mad_i64_i32", (i64, flag), (i32, i32, i64), needs=ALL)
def multiply_add_wide_signed(a: Lanes, b: Lanes, c: Lanes) -> tuple[Lanes, Lanes]:
    product = integers.multiply_wide(a, b)
    total, carry = integers.add_with_carry(bits(product), bits(c))
    return total, carry ^ (product < 0) ^ (c < 0)  # bit 64 of the sum


# Order


def median(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))


def in_turn(first: Compute, second: Compute) -> Compute:
    return lambda a, b, c: second(first(a, b), c)


def saturated_sum(a: Lanes, b: Lanes) -> Lanes:
    limits = np.iinfo(a.dtype)
    return np.clip(a.astype(i64) + b, limits.min, limits.max).astype(a.dtype)


def define_ordering(dtype: Type) -> None:
    name, is_half = suffix(dtype), dtype.itemsize == 2
    of_three = partial(vector, results=dtype, operands=(dtype,) * 3)
    of_three(f"v_med3_{name}", keeps_half=is_half, needs=ALL)(median)
    for word, select, other_word, other in (
        ("min", np.minimum, "max", np.maximum),
        ("max", np.maximum, "min", np.minimum),
    ):
        vector(f"v_{word}_{name}", dtype, (dtype,) * 2, packed=f"v_pk_{word}_{name}" if is_half else "", needs=ALL)(
            select
        )
        of_three(f"v_{word}3_{name}", keeps_half=is_half, needs=ALL)(in_turn(select, select))
        if is_half:
            of_three("", packed=f"v_pk_{word}3_{name}", needs=GFX1250)(in_turn(select, select))
            of_three("", packed=f"v_pk_add_{word}_{name}", needs=GFX1250)(in_turn(saturated_sum, select))
        else:
            of_three(f"v_{word}{other_word}_{name}", needs=SINCE_GFX11)(in_turn(select, other))
            of_three(f"v_add_{word}_{name}", needs=GFX1250)(in_turn(saturated_sum, select))


for _type in (u16, i16, u32, i32):
    define_ordering(_type)
for _type in (u64, i64):
    vector(f"v_min_{suffix(_type)}", _type, (_type, _type), needs=GFX1250)(np.minimum)
    vector(f"v_max_{suffix(_type)}", _type, (_type, _type), needs=GFX1250)(np.maximum)
