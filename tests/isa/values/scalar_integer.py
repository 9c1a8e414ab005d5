"""Scalar integer and bit operations (CDNA3 manual, 12.1 to 12.4; CDNA5 manual, 15.1 to 15.4)."""

import operator
from functools import partial
from itertools import product

from emu.isa.amdgcn.registers import EXEC, SCC
from tests.isa.values.vector_integer import field, first_one, first_unlike_sign, reverse
from tests.support.numbers import FLAG, I8, I16, I32, I64, U16, U32, U64, Integer, hard_operands
from tests.support.value_tables import scalar
from tests.support.value_tests import sgprs, value_test


def leaves(kind):
    """SCC says that the exact result does not fit."""
    return lambda result, *operands: result != kind.wrap(result)


def is_nonzero(kind):
    return lambda result, *operands: kind.wrap(result) != 0


def shifted_sum(count, a, b):
    return a * 2**count + b


for kind in (U32, I32):
    scalar(f"s_add(_co)?_{kind.name}", kind, (kind, kind), operator.add, scc=leaves(kind))
    scalar(f"s_sub(_co)?_{kind.name}", kind, (kind, kind), operator.sub, scc=leaves(kind))
    scalar(f"s_mul_hi_{kind.name}", kind, (kind, kind), lambda a, b: a * b >> 32)
    scalar(f"s_min_{kind.name}", kind, (kind, kind), min, scc=lambda _, a, b: a < b)
    scalar(f"s_max_{kind.name}", kind, (kind, kind), max, scc=lambda _, a, b: a >= b)
scalar("s_addc_u32 s_add_co_ci_u32", U32, (U32, U32, FLAG), lambda a, b, carry: a + b + carry, scc=leaves(U32))
scalar("s_subb_u32 s_sub_co_ci_u32", U32, (U32, U32, FLAG), lambda a, b, carry: a - b - carry, scc=leaves(U32))
for count in (1, 2, 3, 4):
    scalar(f"s_lshl{count}_add_u32", U32, (U32, U32), partial(shifted_sum, count), scc=leaves(U32))
scalar("s_mul_i32", I32, (I32, I32), operator.mul)
scalar("s_add_nc_u64", U64, (U64, U64), operator.add)
scalar("s_sub_nc_u64", U64, (U64, U64), operator.sub)
scalar("s_mul_u64", U64, (U64, U64), operator.mul)
scalar("s_abs_i32", I32, (I32,), abs, scc=is_nonzero(I32))
scalar("s_absdiff_i32", I32, (I32, I32), lambda a, b: abs(I32.wrap(a - b)), scc=is_nonzero(I32))
scalar("s_sext_i32_i8", I32, (U32,), I8.wrap)
scalar("s_sext_i32_i16", I32, (U32,), I16.wrap)
scalar("s_bitreplicate_b64_b32", U64, (U32,), lambda a: int("".join(2 * digit for digit in f"{a:b}"), 2))
scalar("s_pack_ll_b32_b16", U32, (U32, U32), lambda a, b: U16.join([a, b]))
scalar("s_pack_lh_b32_b16", U32, (U32, U32), lambda a, b: U16.join([a, b >> 16]))
scalar("s_pack_hl_b32_b16", U32, (U32, U32), lambda a, b: U16.join([a >> 16, b]))
scalar("s_pack_hh_b32_b16", U32, (U32, U32), lambda a, b: U16.join([a >> 16, b >> 16]))
scalar("s_flbit_i32 s_cls_i32", I32, (I32,), lambda a: first_unlike_sign(a, 32))
scalar("s_flbit_i32_i64 s_cls_i32_i64", I32, (I64,), lambda a: first_unlike_sign(a, 64))

# With a 16-bit constant
with_constant = partial(scalar, text="s0, {1:#x}", accumulates=True)
scalar("s_movk_i32", I32, (I16,), lambda k: k, text="s0, {0:#x}")
with_constant("s_addk(_co)?_i32", I32, (I32, I16), operator.add, scc=leaves(I32))
with_constant("s_mulk_i32", I32, (I32, I16), operator.mul)
with_constant("s_cmovk_i32", I32, (I32, I16, FLAG), lambda old, k, scc: k if scc else old)

LOGIC = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~a | ~b,
    "nor": lambda a, b: ~a & ~b,
    "xnor": lambda a, b: ~a ^ b,
    "(andn2|and_not1)": lambda a, b: a & ~b,
    "(orn2|or_not1)": lambda a, b: a | ~b,
}
LOGIC_ON_EXEC = LOGIC | {"(andn1|and_not0)": lambda a, b: ~a & b, "(orn1|or_not0)": lambda a, b: ~a | b}


def update_of_exec(kind, combine, wave, name):
    """SAVEEXEC keeps the old EXEC in its destination, and WREXEC the new one."""
    for source, old in [*product([0, kind.wrap(-1)], repeat=2), *hard_operands((kind, kind))[-12:]]:
        wave.now.set_scalars(4, source, kind.bits)
        wave.now.set_scalars(EXEC, old, kind.bits)
        expected, new = wave.copy(), kind.wrap(combine(source, old))
        expected.set_scalars(0, old if "saveexec" in name else new, kind.bits)
        expected.set_scalars(EXEC, new, kind.bits)
        expected.s[SCC] = new != 0
        wave.expect(f"{name} {sgprs(0, kind.bits)}, {sgprs(4, kind.bits)}", expected)


def bit_operations_of(word, signed):
    bits, tested = word.bits, partial(scalar, scc=is_nonzero(word))
    count = Integer(32, own_edges=(0, 1, 31, 32, 63, 64, -1))
    # A field's lowest bit, and from bit 16 its width.
    controls = [lowest | width << 16 for lowest, width in ((0, 0), (3, 5), (bits - 4, 8), (0, bits), (bits + 1, 127))]
    control = Integer(32, own_edges=(*controls, 1 | bits - 1 << 16, 0xFF84FFC2))

    for verb, function in LOGIC.items():
        tested(f"s_{verb}_b{bits}", word, (word, word), function)
    for verb, function in LOGIC_ON_EXEC.items():
        value_test(f"s_{verb}_(save|wr)exec_b{bits}")(partial(update_of_exec, word, function))
    scalar(f"s_mov_b{bits}", word, (word,), lambda a: a)
    scalar(f"s_cmov_b{bits}", word, (word, word, FLAG), lambda old, a, scc: a if scc else old, accumulates=True)
    scalar(f"s_cselect_b{bits}", word, (word, word, FLAG), lambda a, b, scc: a if scc else b)
    tested(f"s_not_b{bits}", word, (word,), operator.invert)
    scalar(f"s_brev_b{bits}", word, (word,), lambda a: reverse(a, bits))
    tested(f"s_lshl_b{bits}", word, (word, count), lambda a, n: a * 2 ** (n % bits))
    tested(f"s_lshr_b{bits}", word, (word, count), lambda a, n: a // 2 ** (n % bits))
    tested(f"s_ashr_i{bits}", signed, (signed, count), lambda a, n: a // 2 ** (n % bits))
    tested(f"s_bfe_u{bits}", word, (word, control), lambda a, b: field(a, b % bits, b >> 16 & 127, False))
    tested(f"s_bfe_i{bits}", signed, (signed, control), lambda a, b: field(a, b % bits, b >> 16 & 127, True))
    scalar(f"s_bfm_b{bits}", word, (count, count), lambda width, lowest: 2 ** (width % bits) - 1 << lowest % bits)
    tested(f"s_bcnt0_i32_b{bits}", I32, (word,), lambda a: bits - a.bit_count())
    tested(f"s_bcnt1_i32_b{bits}", I32, (word,), int.bit_count)
    scalar(f"s_ff0_i32_b{bits}", I32, (word,), lambda a: first_one(~a, bits))
    scalar(f"s_(ff1|ctz)_i32_b{bits}", I32, (word,), lambda a: first_one(a, bits))
    scalar(f"s_flbit_i32_b{bits} s_clz_i32_u{bits}", I32, (word,), lambda a: first_one(a, bits, from_top=True))
    scalar(f"s_bitset0_b{bits}", word, (word, count), lambda old, n: old & ~(1 << n % bits), accumulates=True)
    scalar(f"s_bitset1_b{bits}", word, (word, count), lambda old, n: old | 1 << n % bits, accumulates=True)
    scalar(f"s_bitcmp0_b{bits}", FLAG, (word, count), lambda a, n: a >> n % bits & 1 == 0)
    scalar(f"s_bitcmp1_b{bits}", FLAG, (word, count), lambda a, n: a >> n % bits & 1 == 1)


bit_operations_of(U32, I32)
bit_operations_of(U64, I64)
