"""Float arithmetic in the mode that Triton sets (CDNA3 manual, 12.7 to 12.11; CDNA5 manual, 15)."""

import math
from fractions import Fraction
from functools import cache, partial

from emu.isa.amdgcn.generations import GFX9, GFX1250, RDNA3, SINCE_GFX12
from tests.isa.values.vector_integer import DUAL
from tests.support.numbers import BF16, F16, F32, F64, I16, I32, U16, U32, Integer, hard_operands
from tests.support.value_tables import packed, scalar, vector

# Sums and products


def fused_rows(kind):
    """One that a rounded product loses altogether, and one that goes wrong if a wider sum is rounded again."""
    unit = Fraction(1, kind.smallest_normal)
    rows = (1 + unit, 1 + unit, -1 - 2 * unit), (32 * (1 + unit), (1 - unit) * unit / 2, 32 * (1 + unit))
    return [tuple(map(kind.code, row)) for row in rows]


def arithmetic_of(kind):
    name, two, three = kind.name, (kind, kind), (kind,) * 3
    add, subtract, multiply, fma = map(cache, (kind.add, kind.subtract, kind.multiply, kind.fma))
    fused, constant = partial(vector, more_rows=fused_rows(kind)), kind.code(Fraction(-7, 3))

    def subtract_reversed(a, b):
        return kind.apply(lambda x, y: kind.value(subtract(b, a)), a, b)

    if kind is not F64:
        packed(f"v_pk_add_{name}", kind, 2, add)
        packed(f"v_pk_mul_{name}", kind, 2, multiply)
        packed(f"v_pk_fma_{name}", kind, 3, fma, more_rows=fused_rows(kind))
    if kind is BF16:
        return
    vector(f"v_add_{name}", kind, two, add)
    vector(f"v_mul_{name}", kind, two, multiply)
    fused(f"v_fma_{name}", kind, three, fma, keeps_half=True)
    fused(f"v_fmac_{name}", kind, three, fma, accumulates=True)
    vector(f"v_fmamk_{name}", kind, two, lambda a, c: fma(a, constant, c), text=f"{{d}}, {{a}}, {constant:#x}, {{b}}")
    vector(f"v_fmaak_{name}", kind, two, lambda a, b: fma(a, b, constant), after=f", {constant:#x}")
    if kind is not F64:
        vector(f"v_sub_{name}", kind, two, subtract)
        vector(f"v_subrev_{name}", kind, two, subtract_reversed)
        scalar(f"s_add_{name}", kind, two, add)
        scalar(f"s_sub_{name}", kind, two, subtract)
        scalar(f"s_mul_{name}", kind, two, multiply)
        scalar(f"s_fmac_{name}", kind, three, lambda c, a, b: fma(a, b, c), accumulates=True)
    if kind is not F16:
        vector(f"v_dual_add_{name}", kind, two, add, after=DUAL)
        vector(f"v_dual_mul_{name}", kind, two, multiply, after=DUAL)
        fused(f"v_dual_fma_{name}", kind, three, fma, after=DUAL)
    if kind is F32:
        vector("v_dual_sub_f32", F32, two, subtract, after=DUAL)
        vector("v_dual_subrev_f32", F32, two, subtract_reversed, after=DUAL)


for kind in (F16, BF16, F32, F64):
    arithmetic_of(kind)

TWO, THREE, K = (F32, F32), (F32, F32, F32), F32.code(Fraction(-7, 3))
K_SECOND, K_THIRD = f"{{d}}, {{a}}, {K:#x}, {{b}}", f"{{d}}, {{a}}, {{b}}, {K:#x}"
vector("v_fma_legacy_f16", F16, (F16,) * 3, F16.fma, more_rows=fused_rows(F16))
packed("v_pk_fmac_f16", F16, 3, F16.fma, more_rows=fused_rows(F16), accumulates=True)
vector("v_dual_fmac_f32", F32, THREE, F32.fma, more_rows=fused_rows(F32), accumulates=True, after=DUAL)
vector("v_dual_fmamk_f32", F32, TWO, lambda a, c: F32.fma(a, K, c), text=K_SECOND, after=DUAL)
vector("v_dual_fmaak_f32", F32, TWO, lambda a, b: F32.fma(a, b, K), text=K_THIRD, after=DUAL)
scalar("s_fmamk_f32", F32, TWO, lambda a, c: F32.fma(a, K, c), text=f"s0, s4, {K:#x}, s8")
scalar("s_fmaak_f32", F32, TWO, lambda a, b: F32.fma(a, b, K), text=f"s0, s4, s8, {K:#x}")


def multiply_where_zero_wins(a, b):
    return 0 if 0 in (F32.value(a), F32.value(b)) else F32.multiply(a, b)


def fma_where_zero_wins(a, b, c):
    """As in rocjitsu, which flushes subnormals and adds a product of +0."""
    a, b, c = map(F32.flush, (a, b, c))
    return F32.flush(F32.add(0, c) if 0 in (F32.value(a), F32.value(b)) else F32.fma(a, b, c))


def multiply_then_add(a, b, c):
    """Rounds twice, and flushes every subnormal."""
    a, b, c = map(F32.flush, (a, b, c))
    return F32.apply(lambda *values: F32.value(F32.flush(F32.add(F32.flush(F32.multiply(a, b)), c))), a, b, c)


vector("v_mul_legacy_f32 v_mul_dx9_zero_f32", F32, TWO, multiply_where_zero_wins)
vector("v_dual_mul_dx9_zero_f32", F32, TWO, multiply_where_zero_wins, after=DUAL)
vector("v_fma_dx9_zero_f32", F32, THREE, fma_where_zero_wins)
vector("v_fmac_dx9_zero_f32", F32, THREE, fma_where_zero_wins, accumulates=True)
vector("v_mad_f32", F32, THREE, multiply_then_add, more_rows=fused_rows(F32))
vector("v_mac_f32", F32, THREE, multiply_then_add, more_rows=fused_rows(F32), accumulates=True)
vector("v_madmk_f32", F32, TWO, lambda a, c: multiply_then_add(a, K, c), text=K_SECOND)
vector("v_madak_f32", F32, TWO, lambda a, b: multiply_then_add(a, b, K), text=K_THIRD)


def mixed_fma_of(name, narrow):
    """`op_sel_hi` marks the operands that are narrow, and `op_sel` those in an upper half."""
    vector(
        name,
        F32,
        (U32, F32, narrow),
        lambda a, b, c: F32.fma(F32.convert(a >> 16, narrow), b, F32.convert(c, narrow)),
        rows=[(a << 16 | 0x1234, b, c) for a, b, c in hard_operands((narrow, F32, narrow))],
        after="op_sel:[1,0,0] op_sel_hi:[1,0,1]",
    )
    vector(name, F32, THREE, F32.fma, more_rows=fused_rows(F32))


mixed_fma_of("v_fma_mix_f32", F16)
mixed_fma_of("v_fma_mix_f32_bf16", BF16)

# Parts of a number


def to_whole(kind, rounding, code):
    return kind.apply(lambda x: math.copysign(rounding(x), x) if math.isfinite(x) else x, code)


def fraction(kind, code):
    """It stays below 1."""
    result = kind.apply(lambda x: Fraction(x) % 1 if math.isfinite(x) else math.nan, code)
    return result - (result == kind.code(1))


def ldexp(kind, code, exponent):
    # No finite number stays finite and non-zero under a larger exponent.
    scale = Fraction(2) ** max(min(exponent, 3000), -3000)
    return kind.apply(lambda x: Fraction(x) * scale if x and math.isfinite(x) else x, code)


def parts_of(kind, exponent):
    name, reach = kind.name, 2 * kind.bias + kind.fraction_bits
    halves = [(kind.code(Fraction(count, 2)),) for count in (*range(-5, 6), 2 * kind.smallest_normal - 1)]
    for verb, rounding in (("floor", math.floor), ("ceil", math.ceil), ("trunc", math.trunc), ("rndne", round)):
        vector(f"v_{verb}_{name}", kind, (kind,), partial(to_whole, kind, rounding), more_rows=halves)
        if kind is not F64:
            scalar(f"s_{verb}_{name}", kind, (kind,), partial(to_whole, kind, rounding))
    vector(f"v_fract_{name}", kind, (kind,), partial(fraction, kind))
    vector(f"v_frexp_mant_{name}", kind, (kind,), partial(kind.apply, lambda x: math.frexp(x)[0]))
    vector(f"v_frexp_exp_{exponent.name}_{name}", exponent, (kind,), lambda code: math.frexp(kind.value(code))[1])
    steps = 0, 1, -1, -2, kind.bias + 1, -kind.bias - kind.fraction_bits, reach - 1, -reach, -1 - reach, exponent.lowest
    vector(f"v_ldexp_{name}", kind, (kind, Integer(exponent.bits, True, steps)), partial(ldexp, kind))


parts_of(F16, I16)
parts_of(F32, I32)
parts_of(F64, I32)
vector("v_pack_b32_f16", U32, (F16, F16), lambda *both: U16.join(F16.quiet(x) if F16.is_nan(x) else x for x in both))

# Minimum and maximum


def signalling_nan_wins(of_two_quiet_nans, kind, choose, a, b):
    """Before gfx12, with MODE.IEEE set. A quiet NaN loses."""
    for code in filter(kind.is_signalling, (a, b)):
        return kind.quiet(code)
    numbers = [code for code in (a, b) if not kind.is_nan(code)]
    return choose(numbers, key=kind.order) if numbers else (a, b)[of_two_quiet_nans]


def number_wins(kind, choose, a, b):
    numbers = [code for code in (a, b) if not kind.is_nan(code)]
    return choose(numbers, key=kind.order) if numbers else kind.quiet(a)


def nan_wins(kind, choose, a, b):
    for code in [*filter(kind.is_signalling, (a, b)), *filter(kind.is_nan, (a, b))]:
        return kind.quiet(code)
    return choose(a, b, key=kind.order)


def in_turn(first, second):
    return lambda a, b, c: second(first(a, b), c)


def median(kind, minimum, maximum, a, b, c):
    """Without a NaN, it drops the first operand that equals the largest, and takes the larger of the others."""
    if any(map(kind.is_nan, (a, b, c))):
        return minimum(minimum(a, b), c)
    values, others = [kind.value(code) for code in (a, b, c)], [a, b, c]
    del others[values.index(max(values))]
    return maximum(*others)


def selections_of(kind, rule, on, low="min", high="max", ending=""):
    name, two, three = f"{ending}_{kind.name}", (kind, kind), (kind,) * 3
    minimum, maximum = partial(rule, kind, min), partial(rule, kind, max)
    for verb, function, other_verb, other in ((low, minimum, high, maximum), (high, maximum, low, minimum)):
        vector(f"v_{verb}{name}", kind, two, function, on=on)
        if kind is not F64:
            scalar(f"s_{verb}{name}", kind, two, function, on=on)
            vector(f"v_{verb}3{name}", kind, three, in_turn(function, function), on=on, keeps_half=True)
            vector(f"v_{verb}{other_verb}{name}", kind, three, in_turn(function, other), on=on)
        if kind is F16:
            packed(f"v_pk_{verb}{name}", kind, 2, function, on=on)
        if kind is F16 and rule in (number_wins, nan_wins):
            packed(f"v_pk_{verb}3{name}", kind, 3, in_turn(function, function), on=on)
        if kind is not F16 and ((rule is number_wins) or (kind is F32 and on == RDNA3)):
            vector(f"v_dual_{verb}{name}", kind, two, function, on=on, after=DUAL)
    if kind is not F64 and rule is not nan_wins:
        vector(f"v_med3{name}", kind, three, partial(median, kind, minimum, maximum), on=on, keeps_half=True)


for kind in (F16, F32, F64):
    selections_of(kind, partial(signalling_nan_wins, 1), GFX9)
    selections_of(kind, partial(signalling_nan_wins, 0), RDNA3)
    selections_of(kind, number_wins, SINCE_GFX12, ending="(_num)?")
    selections_of(kind, nan_wins, GFX9 | SINCE_GFX12, "minimum", "maximum")
packed("v_pk_min_num_bf16", BF16, 2, partial(number_wins, BF16, min), on=GFX1250)
packed("v_pk_max_num_bf16", BF16, 2, partial(number_wins, BF16, max), on=GFX1250)
