"""The helpers of division and of argument reduction, and `v_exp_f32`.

The rules for division are those that rocjitsu's authors fitted to RDNA3 and RDNA4 cards. Whatever they are, the
compiler's sequence must give the correctly rounded quotient.
"""

import math
import random
from fractions import Fraction
from functools import cache, partial
from itertools import product

import numpy as np

from emu.isa.amdgcn.generations import RDNA
from emu.isa.amdgcn.registers import MODE, VCC
from tests.support.numbers import F16, F32, F64, FLAG, U32, hard_operands
from tests.support.value_tables import vector
from tests.support.value_tests import value_test, vgprs

SHIFT = {F32: 64, F64: 128}
WIDE_GAP = {F32: 96, F64: 768}


@cache
def denominators_and_numerators(kind):
    """With exponents on both sides of each threshold."""
    rng, top, gap = random.Random(0), 2 * kind.bias, WIDE_GAP[kind]
    fields = [0, 1, kind.fraction_bits + 1, kind.fraction_bits + 2, kind.bias, top - 2, top - 1, top]
    pairs = [*product(fields, repeat=2)]
    pairs += [(field, field + step) for field in fields for step in (gap - 1, gap, 1 - gap, -gap)]
    pairs += [(top - 20, top - 20 - kind.bias - step) for step in range(-2, kind.fraction_bits + 4, 2)]
    pairs += [(rng.randint(0, top), rng.randint(0, top)) for _ in range(32)]
    rows = [
        tuple(rng.getrandbits(kind.bits) & ~kind.infinity | field << kind.fraction_bits for field in pair)
        for pair in pairs
        if 0 <= min(pair) <= max(pair) <= top
    ]
    return rows + list(product([0, kind.code(-3), kind.infinity, kind.infinity + 1], repeat=2))


def scale(kind, value, denominator, numerator):
    bottom, top = kind.exponent_field(denominator), kind.exponent_field(numerator)
    is_denominator, is_lopsided = value == denominator, abs(top - bottom) >= WIDE_GAP[kind]
    if is_lopsided and top > bottom:
        direction = 1 if is_denominator else 0
    elif bottom == 0:
        direction = 1
    elif bottom >= 2 * kind.bias - 1:
        direction = -1 if is_denominator or not is_lopsided else 0
    elif is_lopsided:
        direction = 0 if is_denominator else 1
    else:
        direction = 1 if top <= kind.fraction_bits + 1 else 0
    if 0 in (kind.value(denominator), kind.value(numerator)):
        return kind.default_nan, is_lopsided
    return kind.multiply(value, kind.code(Fraction(2) ** (direction * SHIFT[kind]))), is_lopsided


def fma_and_scale(kind, a, b, c, is_scaled):
    shift = SHIFT[kind] if kind.exponent_field(c) > kind.bias else -SHIFT[kind]
    return kind.fma(a, b, c, Fraction(2) ** (shift * is_scaled))


def hard_to_round_once(kind):
    """Sums near a tie between subnormals, and products that overflow unless they are scaled."""
    rng, half = random.Random(0), Fraction(2) ** (SHIFT[kind] - kind.bias - kind.fraction_bits)
    tiny, huge, rows = kind.smallest_normal + 1, kind.code(Fraction(2) ** (kind.bias // 2 + 9)) + 1, []
    for odd, sign in product((1, 3, -1, -5), (0, kind.sign)):
        rows += [(tiny | sign, tiny, kind.code(odd * half), 1), (huge | sign, huge + odd, kind.code(odd / 4), 1)]
        for _ in range(4):
            # The product supplies most of the sum, and its lowest bits decide.
            a, b = (kind.code(size) + rng.getrandbits(kind.fraction_bits) for size in (1, half / 8))
            c = kind.code(odd * half - Fraction(kind.value(a | sign)) * Fraction(kind.value(b)))
            rows.append((a | sign, b, c, 1))
    return rows


def fix_up(kind, quotient, denominator, numerator):
    d, n, sign = abs(kind.value(denominator)), abs(kind.value(numerator)), (denominator ^ numerator) & kind.sign
    gap = kind.exponent_field(numerator) - kind.exponent_field(denominator)
    if math.isnan(n) or math.isnan(d):
        return kind.quiet(numerator if math.isnan(n) else denominator)
    if d == n and d in (0, math.inf):
        return kind.default_nan
    if d == 0 or n == math.inf:
        return sign | kind.infinity
    if n == 0 or d == math.inf or (kind is not F16 and gap < -kind.bias - kind.fraction_bits):
        return sign
    return sign | min(quotient % kind.sign, kind.infinity)


for kind in (F32, F64):
    rows = [(value, *pair) for pair in denominators_and_numerators(kind) for value in pair]
    vector(f"v_div_scale_{kind.name}", (kind, FLAG), (kind,) * 3, partial(scale, kind), rows=rows)
    vector(
        f"v_div_fmas_{kind.name}",
        kind,
        (kind, kind, kind, FLAG),
        partial(fma_and_scale, kind),
        text="{d}, {a}, {b}, {c}",
        more_rows=hard_to_round_once(kind),
    )
for kind in (F16, F32, F64):
    vector(f"v_div_fixup_{kind.name}", kind, (kind,) * 3, partial(fix_up, kind), keeps_half=True)
vector("v_div_fixup_legacy_f16", F16, (F16,) * 3, partial(fix_up, F16))


@value_test("v_div_fixup_f32 v_div_fixup_f64")
def the_compilers_sequence_rounds_correctly(wave, name):
    kind = F32 if name.endswith("f32") else F64
    d, n, scaled_d, scaled_n, reciprocal, error, q = (vgprs(first, kind.bits) for first in range(2, 16, 2))
    vcc, t = "vcc" if wave.size == 64 else "vcc_lo", kind.name
    refine = f"""
        v_fma_{t} {error}, -{scaled_d}, {reciprocal}, 1.0
        v_fma_{t} {reciprocal}, {error}, {reciprocal}, {reciprocal}
    """
    remainder = f"v_fma_{t} {error}, -{scaled_d}, {q}, {scaled_n}"
    correct = f"v_fma_{t} {q}, {error}, {reciprocal}, {q}\n{remainder}"
    sequence = f"""
        v_div_scale_{t} {scaled_d}, {wave.mask_register(0)}, {d}, {d}, {n}
        v_div_scale_{t} {scaled_n}, {vcc}, {n}, {d}, {n}
        v_rcp_{t} {reciprocal}, {scaled_d}
        {refine}
        {refine if kind is F64 else ""}
        v_mul_{t} {q}, {scaled_n}, {reciprocal}
        {remainder}
        {correct if kind is F32 else ""}
        v_div_fmas_{t} {q}, {error}, {reciprocal}, {q}
        v_div_fixup_{t} {q}, {q}, {d}, {n}
    """
    pairs = np.array(denominators_and_numerators(kind), f"u{kind.bits // 8}").view(f"f{kind.bits // 8}")
    for start in range(0, len(pairs), wave.size):
        denominators, numerators = np.resize(pairs[start : start + wave.size], (wave.size, 2)).T
        wave.put(2, denominators)
        wave.put(4, numerators)
        wave.run(sequence)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(wave.get(14, pairs.dtype), numerators / denominators)


@value_test("v_div_scale_f32")
def a_flushed_denominator_is_a_zero(wave, name):
    wave.s[MODE] = 0x3C0
    wave.v[1:3] = np.uint32([[1], [F32.code(1)]])
    wave.run(f"{name} v0, {'vcc' if wave.size == 64 else 'vcc_lo'}, v1, v1, v2")
    assert (wave.v[0, 0], wave.s[VCC]) == (F32.default_nan, 0xFFFFFFFF)


@cache
def two_over_pi():
    """To 1,201 bits, from the series pi / 2 = 1 + 1/3 + (1 * 2) / (3 * 5) + ..."""
    one = 1 << 1300
    term, total, count = one, 0, 0
    while term:
        total, count = total + term, count + 1
        term = term * count // (2 * count + 1)
    return Fraction((one << 1201) // total, 1 << 1201)


def segment_of_two_over_pi(angle, segment):
    field = F64.exponent_field(angle)
    skipped = 53 * (segment % 32) + max(field - 1077, 0)
    digits = math.floor(two_over_pi() * 2 ** (skipped + 53)) % 2**53
    return F64.code(digits * Fraction(2) ** ((128 if field >= 1968 else 0) - 53 - skipped), math.trunc)


SEGMENTS = [
    (field << 52, segment) for field in (1023, 1077, 1078, 1967, 1968, 2046) for segment in (0, 1, 2, 3, 19, 33)
]
vector("v_trig_preop_f64", F64, (F64, U32), segment_of_two_over_pi, rows=SEGMENTS + hard_operands((F64, U32))[-28:])


@value_test("v_exp_f32", on=RDNA)
def exp_is_exact_on_integers_and_within_one_ulp_between_them(wave, name):
    """tests/isa/test_transcendentals.py holds it to the published captures as well, where those are at hand."""
    for exponents in np.arange(-126, 130).reshape(-1, wave.size):
        wave.put(1, exponents, np.float32)
        wave.run(f"{name} v0, v1")
        assert wave.v[0].tolist() == [F32.code(Fraction(2) ** int(exponent)) for exponent in exponents]
        wave.put(1, np.minimum(exponents, 126) + wave.rng.random(wave.size), np.float32)
        wave.run(f"{name} v0, v1")
        wanted = np.exp2(wave.get(1, np.float32).astype(np.float64))
        assert (np.abs(wave.get(0, np.float32) - wanted) <= np.spacing(wanted.astype(np.float32))).all()
