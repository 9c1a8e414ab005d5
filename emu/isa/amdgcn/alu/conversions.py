"""Conversions between number types (CDNA3 manual, 7.2 and 12.8; CDNA5 manual, 7.6)."""

from functools import partial

import numpy as np

from emu.fp_formats.formats import BF16, E4M3FN, E4M3FNUZ, E5M2, E5M2FNUZ, E5M3, F16, F32, Format
from emu.fp_formats.rounding import Rounding, round_to_codes, widen_codes
from emu.isa.amdgcn.alu import mode_floats
from emu.isa.amdgcn.alu.vector import (
    Floats,
    Type,
    f16,
    f32,
    f64,
    i16,
    i32,
    limit_overflow,
    pack_halves,
    suffix,
    u16,
    u32,
    u64,
    vector,
)
from emu.isa.amdgcn.generations import ALL, FP8_FNUZ, FP8_OCP, GFX950, GFX1250, RDNA4, SINCE_GFX11, Targets
from emu.isa.amdgcn.mode import Mode
from emu.isa.common import floats
from emu.isa.common.words import join_words
from emu.isa.interface import unverified
from emu.native.lanes import Lanes, bits, signed

_SIXTEEN_BIT_PAIRS = GFX950 | GFX1250


def to_integer(dtype: Type, value: Lanes) -> Lanes:
    """Toward zero, saturating; NaN gives 0."""
    limits = np.iinfo(dtype)
    value = value.astype(f32) if value.dtype == f16 else value
    is_above, is_below = value >= float(limits.max + 1), value <= float(limits.min)
    inside = np.where(is_above | is_below | np.isnan(value), 0, value).astype(dtype)
    return np.where(is_above, limits.max, np.where(is_below, limits.min, inside))


for _float, _integers in ((f16, (i16, u16)), (f32, (i32, u32)), (f64, (i32, u32))):
    for _integer in _integers:
        vector(f"v_cvt_{suffix(_integer)}_{suffix(_float)}", _integer, (_float,), needs=ALL)(
            partial(to_integer, _integer)
        )
        vector(
            f"v_cvt_{suffix(_float)}_{suffix(_integer)}",
            _float,
            (_integer,),
            floats=Floats.EXACT if _float == f64 else Floats.ROUNDS,
            needs=ALL,
        )(lambda value: value.astype(f32) if value.dtype.itemsize == 2 else value)


def floor_to_integer(addend: float, value: Lanes) -> Lanes:
    """The sum is not rounded, and a NaN counts as an infinity of its sign."""
    number: Lanes = np.where(np.isnan(value), floats.with_sign_of(f32.type(np.inf), value), value)
    return to_integer(i32, np.floor(number.astype(f64) + addend))


_flooring = partial(
    vector,
    needs=ALL,
    fidelity=unverified("follows a published model, which differs from the manual on NaN and near ties"),
)
_flooring("v_cvt_flr_i32_f32", i32, (f32,))(partial(floor_to_integer, 0.0))
_flooring("v_cvt_rpi_i32_f32", i32, (f32,))(partial(floor_to_integer, 0.5))
vector("v_cvt_off_f32_i4", f32, (u32,), floats=Floats.EXACT, needs=ALL)(
    lambda word: (signed(word << 28) >> 28).astype(f32) / 16
)
for _byte in range(4):
    vector(f"v_cvt_f32_ubyte{_byte}", f32, (u32,), floats=Floats.EXACT, needs=ALL)(
        partial(lambda shift, word: (word >> shift) & 255, 8 * _byte)
    )

vector("v_cvt_f32_f16", f32, (f16,), floats=Floats.EXACT, needs=ALL)(lambda value: value)
vector("v_cvt_f64_f32", f64, (f32,), floats=Floats.EXACT, needs=ALL)(lambda value: value)


@vector("v_cvt_f32_f64", f32, (f64,), floats=Floats.EXACT, takes_mode=True, needs=ALL)
def to_single(value: Lanes, mode: Mode) -> Lanes:
    if mode.rounding(f32) is Rounding.NEAREST_EVEN:
        return value
    return round_to_codes(value, F32, mode.rounding(f32), saturate=False).astype(u32).view(f32)


def to_half(value: Lanes, rounding: Rounding) -> Lanes:
    if rounding is Rounding.NEAREST_EVEN:
        return value.astype(f16)
    return round_to_codes(value, F16, rounding, saturate=False).astype(u16).view(f16)


vector("v_cvt_f16_f32", f16, (f32,), floats=Floats.EXACT, takes_mode=True, needs=ALL)(
    lambda value, mode: to_half(value, mode.rounding(f16))
)


def pack_rounded(rounding: Rounding, low: Lanes, high: Lanes, mode: Mode) -> Lanes:
    def half(value: Lanes) -> Lanes:
        result = floats.settle_nans(to_half(value, rounding), [value])
        result = limit_overflow(result, [value]) if mode.fp16_overflow else result
        return floats.flush(result) if mode.flushes_results(f16) else result

    return pack_halves(half(low), half(high))


_packing = partial(vector, results=u32, operands=(f32, f32), takes_mode=True)
_packing("v_cvt_pkrtz_f16_f32", needs=ALL)(partial(pack_rounded, Rounding.TOWARD_ZERO))
_packing("v_cvt_pk_f16_f32", needs=_SIXTEEN_BIT_PAIRS)(partial(pack_rounded, Rounding.NEAREST_EVEN))
vector("v_cvt_f32_bf16", f32, (u32,), floats=Floats.RAW, needs=_SIXTEEN_BIT_PAIRS)(lambda word: widen_codes(word, BF16))


@_packing("v_cvt_pk_bf16_f32", needs=_SIXTEEN_BIT_PAIRS)
def pack_bfloats(low: Lanes, high: Lanes, mode: Mode) -> Lanes:
    return pack_halves(mode_floats.to_bfloat(low, mode), mode_floats.to_bfloat(high, mode))


@vector("v_cvt_pk_u16_u32", u32, (u32, u32), needs=ALL)
@vector("v_cvt_pk_i16_i32", u32, (i32, i32), needs=ALL)
def pack_saturated(low: Lanes, high: Lanes) -> Lanes:
    limits = np.iinfo(f"{low.dtype.kind}2")
    return pack_halves(*(np.clip(value, limits.min, limits.max).astype(u16) for value in (low, high)))


def pack_truncated(dtype: Type, low: Lanes, high: Lanes) -> Lanes:
    return pack_halves(to_integer(dtype, low), to_integer(dtype, high))


for _integer in (i16, u16):
    vector(f"v_cvt_pk_{suffix(_integer)}_f32", u32, (f32, f32), needs=SINCE_GFX11)(partial(pack_truncated, _integer))


def pack_e5m3(low: Lanes, high: Lanes, mode: Mode) -> Lanes:
    """The manual is silent on negative numbers. AMD's simulator drops the sign."""
    low, high = (round_to_codes(np.abs(x), E5M3, Rounding.NEAREST_EVEN, mode.fp16_overflow) for x in (low, high))
    return low | (high << 8)


def define_eight_bit(name: str, fmt: Format, needs: Targets) -> None:
    from_e5m3, to_e5m3 = (partial(widen_codes, fmt=E5M3), pack_e5m3) if fmt is E4M3FN else (None, None)
    decoding = partial(vector, needs=needs, floats=Floats.RAW)
    decoding(f"v_cvt_f32_{name}", f32, (u32,), selects_byte=True, with_e5m3=from_e5m3)(
        lambda word: widen_codes(word, fmt)
    )
    decoding(f"v_cvt_pk_f32_{name}", u64, (u32,))(
        lambda word: join_words([bits(widen_codes(code, fmt)) for code in (word, word >> 8)])
    )
    doubt = unverified("follows the manual's overflow table; no capture of it is known")

    @vector(
        f"v_cvt_pk_{name}_f32",
        u16,
        (f32, f32),
        keeps_half=True,
        takes_mode=True,
        with_e5m3=to_e5m3,
        needs=needs,
        fidelity=doubt,
    )
    def pack(low: Lanes, high: Lanes, mode: Mode) -> Lanes:
        low, high = (round_to_codes(value, fmt, Rounding.NEAREST_EVEN, mode.fp16_overflow) for value in (low, high))
        return low | (high << 8)

    def to_half(word: Lanes) -> Lanes:
        return widen_codes(word, fmt).astype(f16)

    if needs & GFX1250:
        with_halves = partial(vector, operands=(u32,), needs=GFX1250, floats=Floats.RAW)
        with_halves(f"v_cvt_f16_{name}", f16, selects_byte=True)(to_half)
        with_halves(f"v_cvt_pk_f16_{name}", u32)(lambda word: pack_halves(to_half(word), to_half(word >> 8)))
        with_halves(f"v_cvt_pk_{name}_f16", u16, takes_mode=True, fidelity=doubt)(
            lambda word, mode: pack(widen_codes(word, F16), widen_codes(word >> 16, F16), mode)
        )


def define_for_rdna4(name: str, fmt: Format) -> None:
    def widen(word: Lanes) -> Lanes:
        return floats.settle_nans(widen_codes(word, fmt), [])

    def pack(low: Lanes, high: Lanes, mode: Mode) -> Lanes:
        return mode_floats.to_rdna4_byte(low, fmt, mode) | (mode_floats.to_rdna4_byte(high, fmt, mode) << 8)

    doubt = unverified("follows a published model of the cards, which the manual's overflow table contradicts")
    vector(f"v_cvt_pk_{name}_f32", u16, (f32, f32), takes_mode=True, needs=RDNA4, fidelity=doubt)(pack)
    widening = partial(vector, operands=(u32,), floats=Floats.RAW, needs=RDNA4)
    widening(f"v_cvt_f32_{name}", f32, selects_byte=True)(widen)
    widening(f"v_cvt_pk_f32_{name}", u64)(lambda word: join_words([bits(widen(word)), bits(widen(word >> 8))]))


define_eight_bit("fp8", E4M3FNUZ, FP8_FNUZ)
define_eight_bit("bf8", E5M2FNUZ, FP8_FNUZ)
define_eight_bit("fp8", E4M3FN, FP8_OCP - RDNA4)
define_eight_bit("bf8", E5M2, FP8_OCP - RDNA4)
define_for_rdna4("fp8", E4M3FN)
define_for_rdna4("bf8", E5M2)
