"""Vector integer and bit operations (CDNA3 manual, 12.7 to 12.11; CDNA5 manual, 15.7 to 15.12)."""

import operator
from itertools import product

from emu.isa.amdgcn.generations import GFX9
from tests.support.numbers import FLAG, I4, I8, I16, I24, I32, I64, U4, U8, U16, U24, U32, U64, Integer
from tests.support.value_tables import packed, vector
from tests.support.value_tests import value_test

ONE, TWO, THREE = (U32,), (U32, U32), (U32, U32, U32)
# The other operation of a dual instruction, which changes nothing.
DUAL = ":: v_dual_mov_b32 v21, v21"

# Moves

for kind in (U16, U32, U64):
    vector(f"v_mov_b{kind.bits}", kind, (kind,), lambda a: a)
for kind in (U16, U32):
    vector(f"v_cndmask_b{kind.bits}", kind, (kind, kind, FLAG), lambda a, b, flag: b if flag else a)
vector("v_cvt_u32_u16", U32, (U16,), lambda a: a)
vector("v_cvt_i32_i16", I32, (I16,), lambda a: a)


@value_test("v_accvgpr_(read|write|mov)_b32")
def accumulation_registers_are_a_file_of_their_own(wave, name):
    wave.randomise()
    active, before = wave.activate_some(), wave.copy()
    # The AGPRs lie behind the last VGPR that the code names, so the first line keeps them in place.
    wave.run("v_mov_b32 v2, v2\nv_accvgpr_write_b32 a0, v2\nv_accvgpr_mov_b32 a1, a0\nv_accvgpr_read_b32 v1, a1")
    before.v[1, active] = before.v[2, active]
    assert (wave.v[:3] == before.v[:3]).all()


# Bits


def first_one(value, bits, from_top=False):
    digits = f"{value % (1 << bits):0{bits}b}"
    return (digits if from_top else digits[::-1]).find("1")


def first_unlike_sign(value, bits):
    return first_one(~value if value < 0 else value, bits, from_top=True)


def reverse(value, bits):
    return int(f"{value:0{bits}b}"[::-1], 2)


def field(value, lowest, width, is_signed):
    return Integer(width, is_signed).wrap(value >> lowest) if width else 0


def permute_bytes(high, low, selectors):
    data = U8.split(high << 32 | low, 8)
    choices = [*data, *(255 * (data[place] >> 7) for place in (1, 3, 5, 7)), 0, 255]
    return U8.join(choices[min(selector, 13)] for selector in U8.split(selectors, 4))


def truth_table(table):
    return lambda a, b, c: sum(
        (table >> 4 * (a >> bit & 1) + 2 * (b >> bit & 1) + (c >> bit & 1) & 1) << bit for bit in range(32)
    )


for kind in (U16, U32):
    vector(f"v_not_b{kind.bits}", kind, (kind,), operator.invert)
    vector(f"v_and_b{kind.bits}", kind, (kind, kind), operator.and_)
    vector(f"v_or_b{kind.bits}", kind, (kind, kind), operator.or_)
    vector(f"v_xor_b{kind.bits}", kind, (kind, kind), operator.xor)
    for table in (0xCA, 0x35, 0x96):
        vector(
            f"v_bitop3_b{kind.bits}", kind, (kind,) * 3, truth_table(table), after=f"bitop3:{table}", keeps_half=True
        )
vector("v_xnor_b32", U32, TWO, lambda a, b: ~a ^ b)
vector("v_xor3_b32", U32, THREE, lambda a, b, c: a ^ b ^ c)
vector("v_or3_b32", U32, THREE, lambda a, b, c: a | b | c)
vector("v_and_or_b32", U32, THREE, lambda a, b, c: a & b | c)
vector("v_bfi_b32", U32, THREE, truth_table(0b11001010))
vector("v_bfm_b32", U32, TWO, lambda width, lowest: (2 ** (width % 32) - 1) * 2 ** (lowest % 32))
vector("v_bfrev_b32", U32, ONE, lambda a: reverse(a, 32))
vector("v_bcnt_u32_b32", U32, TWO, lambda a, b: a.bit_count() + b)
vector("v_ffbh_u32 v_clz_i32_u32", I32, ONE, lambda a: first_one(a, 32, from_top=True))
vector("v_ffbl_b32 v_ctz_i32_b32", I32, ONE, lambda a: first_one(a, 32))
vector("v_ffbh_i32 v_cls_i32", I32, (I32,), lambda a: first_unlike_sign(a, 32))
vector("v_bfe_u32", U32, THREE, lambda a, lowest, width: field(a, lowest % 32, width % 32, False))
vector("v_bfe_i32", I32, (I32, U32, U32), lambda a, lowest, width: field(a, lowest % 32, width % 32, True))
vector("v_alignbit_b32", U32, THREE, lambda high, low, count: (high << 32 | low) >> count % 32)
vector("v_alignbyte_b32", U32, THREE, lambda high, low, count: (high << 32 | low) >> count % 4 * 8)
vector("v_prng_b32", U32, ONE, lambda a: 2 * a ^ (197 if a >= 2**31 else 0))
EACH_SELECTOR = [U8.join((selector + 5 * place) % 16 for place in range(4)) for selector in range(16)]
BYTE_ROWS = list(product([0x81229344, 0x11A233C4], [0x55E677F8, 0xD566F788], EACH_SELECTOR))
vector("v_perm_b32", U32, THREE, permute_bytes, more_rows=BYTE_ROWS)

# Shifts


def shift_left(bits):
    return lambda count, value: value * 2 ** (count % bits)


def shift_right(bits):
    return lambda count, value: value // 2 ** (count % bits)


for unsigned, signed in ((U16, I16), (U32, I32), (U64, I64)):
    bits, count = unsigned.bits, Integer(min(unsigned.bits, 32), own_edges=(0, 1, 15, 16, 31, 32, 63, 64, -1))
    vector(f"v_lshlrev_b{bits}", unsigned, (count, unsigned), shift_left(bits))
    vector(f"v_lshrrev_b{bits}", unsigned, (count, unsigned), shift_right(bits))
    vector(f"v_ashrrev_i{bits}", signed, (count, signed), shift_right(bits))
packed("v_pk_lshlrev_b16", U16, 2, shift_left(16))
packed("v_pk_lshrrev_b16", U16, 2, shift_right(16))
packed("v_pk_ashrrev_i16", I16, 2, shift_right(16))
vector("v_lshl_or_b32", U32, THREE, lambda a, count, c: a << count % 32 | c)
vector("v_lshl_add_u32", U32, THREE, lambda a, count, c: (a << count % 32) + c)
vector("v_add_lshl_u32", U32, THREE, lambda a, b, count: (a + b) << count % 32)
vector("v_lshl_add_u64", U64, (U64, U32, U64), lambda a, count, c: (a << [0, 1, 2, 3, 4, 0, 0, 0][count % 8]) + c)

# Saturating packs


def narrowed(narrow, items):
    return narrow.join(map(narrow.saturate, items))


def shifted_pair(narrow):
    return lambda a, b, count: narrowed(narrow, [a >> count % 32, b >> count % 32])


vector("v_sat_pk_u8_i16", U16, ONE, lambda a: narrowed(U8, I16.split(a, 2)), more_rows=[(0x00FF0100,), (0x00FE0012,)])
vector("v_sat_pk4_i4_i8", U16, ONE, lambda a: narrowed(I4, I8.split(a, 4)), more_rows=[(0xF7F80708,)])
vector("v_sat_pk4_u4_u8", U16, ONE, lambda a: narrowed(U4, U8.split(a, 4)), more_rows=[(0x0E0F1003,)])
vector("v_ashr_pk_i8_i32", U16, (I32, I32, U32), shifted_pair(I8), keeps_half=True)
vector("v_ashr_pk_u8_i32", U16, (I32, I32, U32), shifted_pair(U8), keeps_half=True)
vector("v_cvt_pk_u16_u32", U32, TWO, lambda a, b: narrowed(U16, [a, b]))
vector("v_cvt_pk_i16_i32", U32, (I32, I32), lambda a, b: narrowed(I16, [a, b]))

# Sums and products


def saturated(kind, function):
    return lambda *operands: kind.saturate(function(*operands))


def with_and_without_clamp(names, result, operands, function, **options):
    vector(names, result, operands, function, **options)
    vector(names, result, operands, saturated(result, function), after="clamp", **options)


def packed_with_and_without_clamp(name, kind, count, function):
    packed(name, kind, count, function)
    packed(name, kind, count, saturated(kind, function), after="clamp")


def with_carry(function, bits=32):
    """The flag is the bit above the result."""
    return lambda *operands: (function(*operands), function(*operands) >> bits & 1)


def multiply_add(a, b, c):
    return a * b + c


def distance(kind, a, b, skips_zeros=False):
    pairs = zip(kind.split(a, 32 // kind.bits), kind.split(b, 32 // kind.bits), strict=True)
    return sum(abs(value - reference) for value, reference in pairs if reference or not skips_zeros)


for verb, function in (("add", operator.add), ("sub", operator.sub)):
    for kind in (U16, I16, U32, I32):
        with_and_without_clamp(f"v_{verb}(_nc)?_{kind.name}", kind, (kind, kind), function, keeps_half=kind is I16)
    for kind in (U16, I16):
        packed_with_and_without_clamp(f"v_pk_{verb}_{kind.name}", kind, 2, function)
    vector(f"v_{verb}_nc_u64", U64, (U64, U64), function)
with_and_without_clamp("v_subrev_u16", U16, (U16, U16), lambda a, b: b - a)
with_and_without_clamp("v_subrev(_nc)?_u32", U32, TWO, lambda a, b: b - a)
vector("v_add3_u32", U32, THREE, lambda a, b, c: a + b + c)
vector("v_xad_u32", U32, THREE, lambda a, b, c: (a ^ b) + c)
vector("v_add_co_u32", (U32, FLAG), TWO, with_carry(operator.add))
vector("v_sub_co_u32", (U32, FLAG), TWO, with_carry(operator.sub))
vector("v_subrev_co_u32", (U32, FLAG), TWO, with_carry(lambda a, b: b - a))
vector("v_addc_co_u32 v_add_co_ci_u32", (U32, FLAG), (*TWO, FLAG), with_carry(lambda a, b, carry: a + b + carry))
vector("v_subb_co_u32 v_sub_co_ci_u32", (U32, FLAG), (*TWO, FLAG), with_carry(lambda a, b, carry: a - b - carry))
vector("v_subbrev_co_u32 v_subrev_co_ci_u32", (U32, FLAG), (*TWO, FLAG), with_carry(lambda a, b, carry: b - a - carry))
with_and_without_clamp("v_sad_u32", U32, THREE, lambda a, b, c: abs(a - b) + c)
vector("v_sad_u16", U32, THREE, lambda a, b, c: distance(U16, a, b) + c)
vector("v_sad_u8", U32, THREE, lambda a, b, c: distance(U8, a, b) + c)
vector("v_sad_hi_u8", U32, THREE, lambda a, b, c: distance(U8, a, b) * 65536 + c)
vector("v_msad_u8", U32, THREE, lambda a, b, c: distance(U8, a, b, skips_zeros=True) + c)

vector("v_mul_lo_u16", U16, (U16, U16), operator.mul)
vector("v_mul_lo_u16", U16, (U16, U16), saturated(U16, operator.mul), after="clamp", on=GFX9)
packed("v_pk_mul_lo_u16", U16, 2, operator.mul)
vector("v_mul_lo_u32", U32, TWO, operator.mul)
vector("v_mul_u64", U64, (U64, U64), operator.mul)
vector("v_mad_u32", U32, THREE, multiply_add)


def products_of(half, short, word, wide):
    def short_product(a, b):
        return short.wrap(a) * short.wrap(b)

    vector(f"v_mul_hi_{word.name}", word, (word, word), lambda a, b: a * b >> 32)
    vector(f"v_mul_{word.name}_{short.name}", word, (word, word), short_product)
    vector(f"v_mul_hi_{word.name}_{short.name}", word, (word, word), lambda a, b: short_product(a, b) >> 32)
    vector(f"v_mad_{word.name}_{short.name}", word, (word,) * 3, lambda a, b, c: short_product(a, b) + c)
    with_and_without_clamp(f"v_mad_{word.name}_{half.name}", word, (half, half, word), multiply_add)
    with_and_without_clamp(f"v_mad_{half.name}", half, (half,) * 3, multiply_add, keeps_half=True)
    with_and_without_clamp(f"v_mad_legacy_{half.name}", half, (half,) * 3, multiply_add)
    packed_with_and_without_clamp(f"v_pk_mad_{half.name}", half, 3, multiply_add)
    vector(f"v_mad_nc_{wide.name}_{word.name}", wide, (word, word, wide), multiply_add)
    vector(f"v_mad(_co)?_{wide.name}_{word.name}", (wide, FLAG), (word, word, wide), with_carry(multiply_add, 64))


products_of(U16, U24, U32, U64)
products_of(I16, I24, I32, I64)

# Order


def orderings_of(kind, verb, choose, other_verb, other):
    def add_then_choose(a, b, c):
        return choose(kind.saturate(a + b), c)

    name, three = kind.name, (kind,) * 3
    vector(f"v_{verb}_{name}", kind, (kind, kind), choose)
    if kind.bits == 16:
        packed(f"v_pk_{verb}_{name}", kind, 2, choose)
        packed(f"v_pk_{verb}3_{name}", kind, 3, choose)
        packed(f"v_pk_add_{verb}_{name}", kind, 3, add_then_choose)
    if kind.bits == 32:
        vector(f"v_{verb}{other_verb}_{name}", kind, three, lambda a, b, c: other(choose(a, b), c))
        vector(f"v_add_{verb}_{name}", kind, three, add_then_choose)
    if kind.bits <= 32:
        vector(f"v_{verb}3_{name}", kind, three, choose, keeps_half=True)


for kind in (U16, I16, U32, I32, U64, I64):
    orderings_of(kind, "min", min, "max", max)
    orderings_of(kind, "max", max, "min", min)
for kind in (U16, I16, U32, I32):
    vector(f"v_med3_{kind.name}", kind, (kind,) * 3, lambda *three: sorted(three)[1], keeps_half=True)

# Dot products


def dot(left, right):
    count = 32 // left.bits
    return lambda a, b, c: sum(map(operator.mul, left.split(a, count), right.split(b, count))) + c


for count, unsigned, signed in ((2, U16, I16), (4, U8, I8), (8, U4, I4)):
    with_and_without_clamp(f"v_dot{count}_u32_{unsigned.name}", U32, THREE, dot(unsigned, unsigned))
    with_and_without_clamp(f"v_dot{count}_i32_{signed.name}", I32, (*TWO, I32), dot(signed, signed))
    vector(f"v_dot{count}c_i32_{signed.name}", I32, (*TWO, I32), dot(signed, signed), accumulates=True)
    for left, right in product([unsigned, signed], repeat=2) if count > 2 else ():
        name, signs = f"v_dot{count}_i32_iu{left.bits}", f"neg_lo:[{left.is_signed:d},{right.is_signed:d},0]"
        vector(name, I32, (*TWO, I32), dot(left, right), after=signs)
        vector(name, I32, (*TWO, I32), saturated(I32, dot(left, right)), after=f"{signs} clamp")

# Dual issue

vector("v_dual_mov_b32", U32, ONE, lambda a: a, after=DUAL)
vector("v_dual_cndmask_b32", U32, (*TWO, FLAG), lambda a, b, flag: b if flag else a, text="{d}, {a}, {b}", after=DUAL)
vector("v_dual_and_b32", U32, TWO, operator.and_, after=DUAL)
vector("v_dual_bitop2_b32", U32, TWO, lambda a, b: truth_table(0x9A)(a, b, 0), after=f"bitop3:0x9a {DUAL}")
vector("v_dual_add_nc_u32", U32, TWO, operator.add, after=DUAL)
vector("v_dual_sub_nc_u32", U32, TWO, operator.sub, after=DUAL)
vector("v_dual_lshlrev_b32", U32, TWO, shift_left(32), after=DUAL)
vector("v_dual_lshrrev_b32", U32, TWO, shift_right(32), after=DUAL)
vector("v_dual_ashrrev_i32", I32, (U32, I32), shift_right(32), after=DUAL)
vector("v_dual_min_i32", I32, (I32, I32), min, after=DUAL)
vector("v_dual_max_i32", I32, (I32, I32), max, after=DUAL)
