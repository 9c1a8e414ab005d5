"""Conversions between number types (CDNA3 manual, 7.2 and 12.8; CDNA5 manual, 7.6)."""

import math
from fractions import Fraction
from functools import partial

import ml_dtypes
import numpy as np

from emu.isa.amdgcn.generations import FP8_FNUZ, GFX9, RDNA4
from emu.isa.amdgcn.registers import MODE
from tests.support.numbers import BF16, F16, F32, F64, I4, I16, I32, U8, U16, U32, hard_operands
from tests.support.value_tables import scalar, vector
from tests.support.value_tests import value_test

# Integers


def to_integer(integer, kind, code):
    return 0 if kind.is_nan(code) else math.trunc(integer.saturate(kind.value(code)))


def near_limits(integer, kind):
    limits = map(kind.code, (integer.lowest or -1, integer.lowest + 2**integer.bits))
    return [(code + step,) for code in limits for step in (-1, 0, 1)]


def floor_to_integer(addend, code):
    """As in rocjitsu: a NaN gives the limit on the side of its sign."""
    if code % F32.sign >= F32.infinity:
        return I32.saturate(-math.inf if code & F32.sign else math.inf)
    return I32.saturate(math.floor(Fraction(F32.value(code)) + addend))


def pair_of(convert):
    return lambda low, high: U16.join([convert(low), convert(high)])


for kind, integers in ((F16, (I16, U16)), (F32, (I32, U32)), (F64, (I32, U32))):
    for integer in integers:
        truncate, ties = partial(to_integer, integer, kind), [(2 * kind.smallest_normal + odd,) for odd in (1, 3)]
        vector(f"v_cvt_{integer.name}_{kind.name}", integer, (kind,), truncate, more_rows=near_limits(integer, kind))
        vector(f"v_cvt_{kind.name}_{integer.name}", kind, (integer,), kind.code, more_rows=ties * (kind is not F64))
for integer in (I32, U32):
    scalar(f"s_cvt_{integer.name}_f32", integer, (F32,), partial(to_integer, integer, F32))
    scalar(f"s_cvt_f32_{integer.name}", F32, (integer,), F32.code)
for integer in (I16, U16):
    limits = [row * 2 for row in near_limits(integer, F32)]
    vector(
        f"v_cvt_pk_{integer.name}_f32", U32, (F32, F32), pair_of(partial(to_integer, integer, F32)), more_rows=limits
    )
HALVES = [(F32.code(0.5) - 1,), (F32.code(2**23 + 1),), (F32.code(-1.5),)]
vector("v_cvt_(flr|floor)_i32_f32", I32, (F32,), partial(floor_to_integer, 0))
vector("v_cvt_(rpi|nearest)_i32_f32", I32, (F32,), partial(floor_to_integer, Fraction(1, 2)), more_rows=HALVES)
vector("v_cvt_off_f32_i4", F32, (U32,), lambda a: F32.code(Fraction(I4.wrap(a), 16)))
for byte in range(4):
    vector(f"v_cvt_f32_ubyte{byte}", F32, (U32,), lambda a, byte=byte: F32.code(U8.split(a, 4)[byte]))

# Between floats


def near_ties(narrow, wide):
    """Halfway between codes of `narrow` at its edges, and the neighbours of each such point."""
    codes = [0, 1, narrow.smallest_normal - 1, narrow.code(1), narrow.code(1) + 1, narrow.infinity - 1]
    gaps = [Fraction(2) ** (max(narrow.exponent_field(code), 1) - narrow.bias - narrow.fraction_bits) for code in codes]
    ties = [wide.code(Fraction(narrow.value(code)) + gap / 2) for code, gap in zip(codes, gaps, strict=True)]
    return [(tie + step | sign,) for tie in ties for step in (-1, 0, 1) for sign in (0, wide.sign)]


def narrowing_in_each_mode(narrow, wide, lowest_bit, wave, name):
    """`lowest_bit` is that of the field of MODE that holds the rounding."""
    codes = [code for (code,) in near_ties(narrow, wide)][: wave.size]
    wave.put(2, codes, f"u{wide.bits // 8}")
    for number, rounding in enumerate([round, math.ceil, math.floor, math.trunc]):
        wave.s[MODE] = 0x3F0 | number << lowest_bit
        wave.run(f"{name} v0, {'v[2:3]' if wide is F64 else 'v2'}")
        found = wave.get(0, f"u{narrow.bits // 8}")[: len(codes)].tolist()
        assert found == [narrow.convert(code, wide, rounding) for code in codes]


for narrow, wide, lowest_bit in ((F16, F32, 2), (F32, F64, 0)):
    down, up = f"v_cvt_{narrow.name}_{wide.name}", f"v_cvt_{wide.name}_{narrow.name}"
    vector(down, narrow, (wide,), partial(narrow.convert, source=wide), more_rows=near_ties(narrow, wide))
    value_test(down)(partial(narrowing_in_each_mode, narrow, wide, lowest_bit))
    vector(up, wide, (narrow,), partial(wide.convert, source=narrow))
vector("v_cvt_f32_bf16", F32, (BF16,), lambda code: code << 16)
scalar("s_cvt_f16_f32", F16, (F32,), partial(F16.convert, source=F32))
scalar("s_cvt_f32_f16", F32, (F16,), partial(F32.convert, source=F16))
scalar("s_cvt_hi_f32_f16", F32, (U32,), lambda word: F32.convert(word >> 16, F16))
scalar("s_cvt_pk_rtz_f16_f32", U32, (F32, F32), pair_of(partial(F16.convert, source=F32, rounding=math.trunc)))
for names, narrow, rounding in (
    ("v_cvt_pk_?rtz_f16_f32", F16, math.trunc),
    ("v_cvt_pk_f16_f32", F16, round),
    ("v_cvt_pk_bf16_f32", BF16, round),
):
    singles = near_ties(narrow, F32) + hard_operands((F32,))
    rows = [low + high for low, high in zip(singles, singles[::-1], strict=True)]
    vector(names, U32, (F32, F32), pair_of(partial(narrow.convert, source=F32, rounding=rounding)), rows=rows)

# Eight bits, against ml_dtypes


def eight_bit_type(wave, name):
    if wave.is_in(FP8_FNUZ):
        return ml_dtypes.float8_e5m2fnuz if "bf8" in name else ml_dtypes.float8_e4m3fnuz
    return ml_dtypes.float8_e5m2 if "bf8" in name else ml_dtypes.float8_e4m3fn


@value_test("v_cvt(_pk)?_f(16|32)_(fp|bf)8")
def every_code_widens_exactly(wave, name):
    dtype, count = np.dtype("f4" if "f32" in name else "f2"), 2 if "pk" in name else 1
    destination = "v[0:1]" if count * dtype.itemsize == 8 else "v0"
    # Each selection, with the first byte that it takes.
    if count == 2:
        selections = {"": 0, "src0_sel:WORD_1" if wave.is_in(GFX9) else "op_sel:[1,0]": 2}
    else:
        selections = {f"src0_sel:BYTE_{byte}" if wave.is_in(GFX9) else f"byte_sel:{byte}": byte for byte in range(4)}
    for selection, first in selections.items():
        for start in range(0, 256, wave.size):
            codes = (np.arange(start, start + wave.size)[:, None] + [0, 67, 131, 199]).astype(np.uint8)
            wave.v[4] = codes.view(np.uint32)[:, 0]
            wave.run(f"{name} {destination}, v4 {selection}")
            found = wave.v[:2].T.copy().view(dtype)[:, :count]
            wanted = codes[:, first : first + count].view(eight_bit_type(wave, name)).astype(dtype)
            np.testing.assert_array_equal(found, wanted)
            is_nan = np.isnan(wanted)
            assert (np.signbit(found) == np.signbit(wanted))[~is_nan].all()
            if wave.is_in(RDNA4):
                assert set(found[is_nan].view(np.uint32)) <= {F32.default_nan}


@value_test("v_cvt_pk_(fp|bf)8_f32")
def ties_narrow_to_even(wave, name):
    dtype = eight_bit_type(wave, name)
    values = np.arange(128, dtype=np.uint8).view(dtype).astype(np.float32)
    values = values[np.isfinite(values)]
    ties = ((values[1:] + values[:-1]) / 2).view(np.uint32)
    inputs = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    for part in np.resize(inputs, (384 // wave.size, wave.size)):
        wave.put(4, part)
        wave.run(f"{name} v0, v4, -v4")
        wanted = np.stack([part, -part], 1).astype(dtype).view(np.uint16)[:, 0]
        np.testing.assert_array_equal(wave.get(0, np.uint16), wanted)


@value_test("v_cvt_(pk|sr)_(fp|bf)8_f32", on=RDNA4)
def rdna4_saturates_only_finite_values(wave, name):
    """rocjitsu's rj_arith_conversion.h has these codes."""
    largest, beyond, nan = (0x7B, 0x7C, 0xFE) if "bf8" in name else (0x7E, 0x7F, 0xFF)
    wave.put(4, [1e6, -1e6, math.inf, -math.inf, math.nan, -math.nan], np.float32)
    wave.v[5] = 0
    for fp16_overflow, limit in ((0, beyond), (1, largest)):
        wave.s[MODE] = 0x3F0 | fp16_overflow << 23
        wave.run(f"{name} v0, v4, v5")
        assert wave.get(0, np.uint8)[:6].tolist() == [limit, 0x80 | limit, beyond, 0x80 | beyond, nan, nan]


@value_test("v_cvt_sr_fp8_f32", on=RDNA4)
def rdna4_adds_only_twenty_random_bits(wave, name):
    # This is 2^-20 + 2^-21 of the smallest code. The sum of 20 bits of each carries only for the second seed.
    wave.put(4, 2.0**-29 + 2.0**-30, np.float32)
    wave.put(5, [0xFFFFEFFF, 0xFFFFF000], np.uint32)
    wave.run(f"{name} v0, v4, v5")
    assert wave.get(0, np.uint8)[:2].tolist() == [0, 1]
