"""Vector float arithmetic (CDNA3 manual, 12.7 to 12.11)."""

import operator
from functools import partial
from typing import Any

import numpy as np

from emu.fp_formats.formats import BF16, F16, Format
from emu.fp_formats.rounding import widen_codes
from emu.isa import floats
from emu.isa.fidelity import EXACT, unverified
from emu.isa.mode import Mode
from emu.isa.operands import low_bits_as
from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.vector_alu import (
    Compute,
    Evaluator,
    Floats,
    Operation,
    Type,
    f16,
    f32,
    f64,
    i16,
    i32,
    pack_halves,
    replace_half,
    suffix,
    u32,
    vector,
)
from emu.isa.wave import Action, Wave
from emu.native.lanes import Lanes, bits, fma
from emu.targets import Feature


def minimum_of_three(a: Lanes, b: Lanes, c: Lanes, mode: Mode) -> Lanes:
    return floats.minimum(floats.minimum(a, b, mode), c, mode)


def maximum_of_three(a: Lanes, b: Lanes, c: Lanes, mode: Mode) -> Lanes:
    return floats.maximum(floats.maximum(a, b, mode), c, mode)


def median(a: Lanes, b: Lanes, c: Lanes, mode: Mode) -> Lanes:
    top = maximum_of_three(a, b, c, mode)
    middle = floats.maximum(np.where(top == a, b, a), np.where((top == a) | (top == b), c, b), mode)
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum_of_three(a, b, c, mode), middle)


def fraction(value: Lanes) -> Lanes:
    # A tiny negative value would round up to 1, which the result never reaches.
    difference = value - np.floor(value)
    return np.where(difference == 1, np.nextafter(value.dtype.type(1), value.dtype.type(0)), difference)


def define_arithmetic(f: Type, exponent: Type) -> None:
    name, is_half = suffix(f), f == f16

    def packed(operation: str, *types: Type) -> str:
        return f"v_pk_{operation}_{name}" if f in types else ""

    vector(f"v_add_{name}", f, (f, f), packed=packed("add", f16, f32))(operator.add)
    vector(f"v_mul_{name}", f, (f, f), packed=packed("mul", f16, f32))(operator.mul)
    vector(f"v_fma_{name}", f, (f, f, f), packed=packed("fma", f16, f32), keeps_half=is_half)(fma)
    vector(f"v_ldexp_{name}", f, (f, exponent))(floats.ldexp)
    vector(f"v_fract_{name}", f, (f,))(fraction)
    for operation, compute in (("floor", np.floor), ("ceil", np.ceil), ("trunc", np.trunc), ("rndne", np.rint)):
        vector(f"v_{operation}_{name}", f, (f,), floats=Floats.EXACT)(compute)
    vector(f"v_frexp_mant_{name}", f, (f,), floats=Floats.EXACT)(lambda a: floats.frexp(a)[0])
    vector(f"v_frexp_exp_{suffix(exponent)}_{name}", exponent, (f,))(lambda a: floats.frexp(a)[1])

    selection = partial(vector, floats=Floats.SELECTS, takes_mode=True)
    selection(f"v_min_{name}", f, (f, f), packed=packed("min", f16))(floats.minimum)
    selection(f"v_max_{name}", f, (f, f), packed=packed("max", f16))(floats.maximum)
    if f != f64:
        vector(f"v_sub_{name}", f, (f, f))(operator.sub)
        vector(f"v_subrev_{name}", f, (f, f))(lambda a, b: b - a)
        selection(f"v_min3_{name}", f, (f, f, f), keeps_half=is_half)(minimum_of_three)
        selection(f"v_max3_{name}", f, (f, f, f), keeps_half=is_half)(maximum_of_three)
        selection(f"v_med3_{name}", f, (f, f, f), keeps_half=is_half)(median)


define_arithmetic(f16, i16)
define_arithmetic(f32, i32)
define_arithmetic(f64, i32)

vector("v_fmac_f32", f32, (f32,) * 3, accumulates=True)(fma)
vector("v_fmac_f64", f64, (f64,) * 3, accumulates=True)(fma)
vector("v_fmamk_f32", f32, (f32,) * 3)(fma)
vector("v_fmaak_f32", f32, (f32,) * 3)(fma)
vector("v_fma_legacy_f16", f16, (f16,) * 3, needs=Feature.GFX9)(fma)
vector("v_mul_legacy_f32", f32, (f32, f32))(lambda a, b: np.where((a == 0) | (b == 0), 0, a * b))
vector("v_pack_b32_f16", u32, (f16, f16))(pack_halves)


def propagating_nan(choose: Compute, *operands: Any) -> Lanes:
    *values, mode = operands
    has_nan = np.isnan(values[0]) | np.isnan(values[1]) | np.isnan(values[2])
    return np.where(has_nan, np.nan, choose(*values, mode))


for _name, _choose in (("minimum3", minimum_of_three), ("maximum3", maximum_of_three)):
    _selection = partial(vector, floats=Floats.EXACT, takes_mode=True, needs=Feature.GFX950)
    _selection(f"v_{_name}_f32", f32, (f32,) * 3)(partial(propagating_nan, _choose))
    _selection("", f16, (f16,) * 3, packed=f"v_pk_{_name}_f16")(partial(propagating_nan, _choose))


def multiply_then_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return floats.flush(a * b) + c


for _name in ("mad", "mac", "madmk", "madak"):
    _unfused = vector(
        f"v_{_name}_f32", f32, (f32,) * 3, floats=Floats.FLUSHES, accumulates=_name == "mac", needs=Feature.MATRIX_CDNA2
    )
    _unfused(multiply_then_add)

_DOT2 = unverified("the manual gives no rounding; this rounds the exact sum once")


def dot_of_halves(fmt: Format, a: Lanes, b: Lanes, total: Lanes) -> Lanes:
    def factor(word: Lanes) -> Lanes:
        value = widen_codes(word, fmt)
        return np.where(np.abs(value) < fmt.smallest_normal, value * 0, value).astype(f64)

    return factor(a) * factor(b) + factor(a >> 16) * factor(b >> 16) + total


def decode_dot2(fmt: Format, accumulates: bool, read: Reader) -> Action:
    destination, factors = read.vectors(), [read.source(fmt.dtype).place for _ in range(2)]
    addend = destination if accumulates else read.source(f32).place
    evaluate = Evaluator(Operation(partial(dot_of_halves, fmt), (f32,), (u32, u32, f32), Floats.FLUSHES), read)

    def run(wave: Wave) -> None:
        inputs = [*(factor.read(wave) for factor in factors), addend.read(wave).view(f32)]
        destination.write(wave, evaluate(inputs)[0], wave.active())

    return run


for _fmt, _needs in ((F16, Feature.GFX9), (BF16, Feature.GFX950)):
    define(f"v_dot2_f32_{_fmt.name}", partial(decode_dot2, _fmt, False), _needs, _DOT2)
    define(f"v_dot2c_f32_{_fmt.name}", partial(decode_dot2, _fmt, True), _needs, _DOT2)


def decode_mixed_fma(result: Type, upper: bool, read: Reader) -> Action:
    """`op_sel_hi` marks the operands that are f16, and `op_sel` their half."""
    are_halves, are_upper = read.numbers("op_sel_hi", 3), read.numbers("op_sel", 3)
    types = tuple(f16 if is_half else f32 for is_half in are_halves)
    destination, sources = read.vectors(), [read.source(dtype) for dtype in types]
    evaluate = Evaluator(Operation(lambda *inputs: fma(*(x.astype(f32) for x in inputs)), (result,), types), read)

    def run(wave: Wave) -> None:
        inputs = [
            source.with_sign_modifiers(
                low_bits_as(source.place.read(wave) >> (16 if high and dtype == f16 else 0), dtype)
            )
            for source, dtype, high in zip(sources, types, are_upper, strict=True)
        ]
        (value,) = evaluate(inputs)
        word = bits(value) if result == f32 else replace_half(destination.read(wave), value, upper)
        destination.write(wave, word, wave.active())

    return run


_MIX = unverified("rounds to f32 and then to f16, as the manual reads; no capture tells this from one rounding")
define("v_fma_mix_f32", partial(decode_mixed_fma, f32, False), fidelity=EXACT)
define("v_fma_mixlo_f16", partial(decode_mixed_fma, f16, False), fidelity=_MIX)
define("v_fma_mixhi_f16", partial(decode_mixed_fma, f16, True), fidelity=_MIX)
