"""Conversions to and from FP8, FP6 and FP4 with a scale or stochastic rounding.

CDNA4 manual, 7.3 and 12.11; CDNA5 manual, 7.6.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from emu.errors import UnsupportedError
from emu.fp_formats.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3FN,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    E5M3,
    E8M0,
    F16,
    F32,
    Format,
)
from emu.fp_formats.rounding import Rounding, round_to_codes, widen_codes
from emu.isa.amdgcn.alu.mode_floats import to_rdna4_byte
from emu.isa.amdgcn.alu.vector import f32, f64, u32, vector
from emu.isa.amdgcn.generations import FP8_FNUZ, FP8_OCP, GFX950, GFX1250
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.operands import Source, Vectors
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import active_lanes
from emu.isa.amdgcn.registry import define
from emu.isa.common import floats
from emu.isa.common.items import pack_items, unpack_items
from emu.isa.interface import Action, Wave, unverified
from emu.native.lanes import Lanes, map_items
from emu.targets import Feature

Scale = Callable[[Wave], Lanes]

_FIRST_HALF_BLOCK, _FIRST_RESERVED = 8, 12  # of scale_sel for FP8. Between them, every 16 values have a scale
_NARROW = {"fp8": E4M3FN, "bf8": E5M2, "fp6": E2M3, "bf6": E3M2, "fp4": E2M1}
_UNCAPTURED = unverified("follows the manual, which is silent on NaN and on the extreme scales; no capture is known")
_BLOCK_SCALES = unverified(
    "follows the manual's tables, which Triton confirms for scale_sel 0 and 8; no capture is known"
)
_STOCHASTIC = unverified("adds the random bits and cuts, as the manual's text says; its pseudo-code differs")


@vector("v_prng_b32", u32, (u32,), needs=GFX950 | GFX1250)
def next_random(state: Lanes) -> Lanes:
    return (state << 1) ^ ((state >> 31) * 197)


def _read_selects(read: Reader) -> tuple[int, int]:
    """Which byte of the source and of the destination `op_sel` points into. The last entry is always bit 3."""
    if read.target.has(Feature.GFX12):
        return read.numbers("op_sel", 1)[0], read.number("byte_sel") % 4
    given = [bit for bit in read.numbers("op_sel", 4, -1) if bit >= 0] or [0]
    low, high, third = [*given[:-1], 0, 0, 0][:3]
    return low + 2 * high, third + 2 * given[-1]


def _write_part(wave: Wave, destination: Vectors, words: list[Lanes], size: int, byte: int) -> None:
    """Results narrower than a register leave its other bits alone."""
    if size < 32:
        lowest = 8 * byte // size * size
        words = [(destination.read(wave) & (0xFFFFFFFF ^ ((1 << size) - 1) << lowest)) | (words[0] << lowest)]
    destination.write_words(wave, words, active_lanes(wave))


def _scale(wave: Wave, source: Source) -> Lanes:
    """Only the exponent field of a float32 counts."""
    return widen_codes(source.place.read(wave) >> 23, E8M0).astype(f64)


def _rounded(value: Lanes, fmt: Format, mode: Mode, random: Lanes = None) -> Lanes:
    saturate = mode.fp16_overflow and fmt.bits <= 8
    rounding = Rounding.NEAREST_EVEN if random is None else Rounding.STOCHASTIC
    # Formats without NaN get their largest value for one.
    value = np.where(np.isnan(value), np.nan if fmt.has_nan else np.inf, value)
    if mode.fp16_overflow and (fmt is F16 or (fmt is BF16 and mode.is_gfx12)):
        value = floats.limit_finite(value, fmt.max)
    return round_to_codes(value if fmt.is_signed else np.abs(value), fmt, rounding, saturate, random)


def _read_own_scale(narrow: Format, read: Reader) -> Scale:
    return partial(_scale, source=read.source(f32))


def _read_block_scale(narrow: Format, read: Reader) -> Scale:
    """Both halves of the wave take their E8M0 bytes from one half of it (CDNA5 manual, tables 36 and 37)."""
    source, choice, lanes = read.source(u32), read.number("scale_sel"), np.arange(read.target.wave_size)
    first, second, third, is_upper = choice & 1, choice >> 1 & 1, choice >> 2 & 1, lanes // 16
    owning_half = first
    if narrow.bits < 8:
        byte = second + 2 * is_upper if third else 2 * second + is_upper
    elif choice < _FIRST_HALF_BLOCK:
        byte = np.full_like(lanes, 2 * second + third)
    elif choice < _FIRST_RESERVED:
        # The table gives the lanes. The two pairs of bytes are those that MLIR names for these blocks.
        owning_half, byte = second, 2 * first + is_upper
    else:
        raise UnsupportedError(f"scale_sel:{choice} is reserved")
    owners, shifts = lanes % 16 + 16 * owning_half, (8 * byte).astype(u32)
    return lambda wave: widen_codes(source.place.read(wave)[owners] >> shifts, E8M0).astype(f64)


def _widening(
    narrow: Format, wide: Format, read_scale: Callable[[Format, Reader], Scale], count: int, read: Reader
) -> Action:
    size = count * narrow.bits
    destination = read.written(read.vectors(-(-count * wide.bits // 32)))
    source, scale = read.source(u32, -(-size // 32)), read_scale(narrow, read)
    (source_byte, result_byte), mode = _read_selects(read), read.mode()
    read.cost = 4 * count

    def run(wave: Wave) -> None:
        words, factor = source.place.words(wave), scale(wave)
        codes = unpack_items([words[0] >> source_byte * size % 32] if size < 32 else words, narrow.bits)[:count]
        results = map_items(lambda code: _rounded(widen_codes(code, narrow) * factor, wide, mode).astype(u32), codes)
        _write_part(wave, destination, pack_items(results, wide.bits), count * wide.bits, result_byte)

    return run


def _random_bits(seed: Lanes, count: int, mode: Mode) -> list[Lanes]:
    """Each in the top of a word. gfx1250 makes a word last for two values."""
    states = list(accumulate(range(count - 1), lambda state, _: next_random(state), initial=seed))
    if count == 1 or not mode.is_gfx12:
        return states
    return [half for state in states[: count // 2] for half in (state << 16, state & 0xFFFF0000)]


def _narrowing(
    narrow: Format, wide: Format, count: int, parts: int, is_scaled: bool, is_random: bool, read: Reader
) -> Action:
    """The `count` inputs come from `parts` operands in turn."""
    destination = read.written(read.vectors(-(-count * narrow.bits // 32)))
    sources = [read.source(wide.dtype, -(-count // parts * wide.bits // 32)) for _ in range(parts)]
    seed, scale = read.source(u32) if is_random else None, read.source(f32) if is_scaled else None
    (source_byte, result_byte), mode = _read_selects(read), read.mode()
    read.cost = 4 * count

    def values(wave: Wave, source: Source) -> list[Lanes]:
        codes = unpack_items(source.place.words(wave), wide.bits)
        widened = (
            widen_codes(code, wide) for code in (codes[source_byte % 2 % len(codes) :][:1] if count == 1 else codes)
        )
        flushes = wide is F32 and mode.flushes_inputs(f32)
        return [source.with_sign_modifiers(floats.flush(value) if flushes else value) for value in widened]

    def run(wave: Wave) -> None:
        inputs = [value for turn in zip(*(values(wave, source) for source in sources), strict=True) for value in turn]
        factor = 1 / _scale(wave, scale) if scale else 1.0

        def convert(value: Lanes, random: Lanes = None) -> Lanes:
            if read.target.has(Feature.RDNA):
                return to_rdna4_byte(value, narrow, mode, random).astype(u32)
            if is_scaled and mode.is_gfx12 and mode.fp16_overflow and narrow.has_nan:
                # Unlike the plain conversions, these do not saturate an infinity (CDNA5 manual, 7.6.2).
                value = np.where(np.isinf(value), np.nan, value)
            return _rounded(value.astype(f64) * factor, narrow, mode, random).astype(u32)

        codes = map_items(convert, inputs, *([_random_bits(seed.place.read(wave), count, mode)] if seed else []))
        _write_part(wave, destination, pack_items(codes, narrow.bits), count * narrow.bits, result_byte)

    return run


def _stochastic_from_f32(narrow: Format, read: Reader) -> Action:
    """On gfx1250, `clamp` picks E5M3 in place of FP8 (CDNA5 manual, 7.6.3)."""
    is_e5m3 = narrow is E4M3FN and read.target.has(Feature.GFX1250) and read.flag("clamp")
    return _narrowing(E5M3 if is_e5m3 else narrow, F32, 1, 1, False, True, read)


def _define_scaled(name: str, narrow: Format, wide: Format) -> None:
    prefix, count = ("pk32", 32) if narrow.bits == 6 else ("pk", 2)
    widen, shrink = partial(_widening, narrow, wide, _read_own_scale), partial(_narrowing, narrow, wide)
    parts = 2 if wide is F32 else 1
    plain = {
        f"{prefix}_{wide.name}_{name}": partial(widen, count),
        f"{'2xpk16' if (count, wide) == (32, F32) else prefix}_{name}_{wide.name}": partial(
            shrink, count, parts, True, False
        ),
    }
    if narrow.bits == 8 and wide is not BF16:
        plain[f"{wide.name}_{name}"] = partial(widen, 1)
    for ending, decode in plain.items():
        define(f"v_cvt_scalef32_{ending}", decode, GFX950, _UNCAPTURED)
    ending, count = (f"{name}_{wide.name}", 1) if narrow.bits == 8 else (f"{prefix}_{name}_{wide.name}", count)
    define(f"v_cvt_scalef32_sr_{ending}", partial(shrink, count, 1, True, True), GFX950, _STOCHASTIC)


def _define_for_gfx1250(name: str, narrow: Format, wide: Format) -> None:
    count = 16 if narrow.bits == 6 else 8
    widen, shrink = (
        partial(_widening, narrow, wide, _read_block_scale, count),
        partial(_narrowing, narrow, wide, count, 1, True),
    )
    define(f"v_cvt_scale_pk{count}_{wide.name}_{name}", widen, GFX1250, _BLOCK_SCALES)
    define(f"v_cvt_scalef32_pk{count}_{name}_{wide.name}", partial(shrink, False), GFX1250, _UNCAPTURED)
    define(f"v_cvt_scalef32_sr_pk{count}_{name}_{wide.name}", partial(shrink, True), GFX1250, _STOCHASTIC)
    if narrow.bits == 8 and wide is F16:
        define(f"v_cvt_sr_{name}_f16", partial(_narrowing, narrow, F16, 1, 1, False, True), GFX1250, _STOCHASTIC)


for _name, _narrow in _NARROW.items():
    for _wide in (F32, F16, BF16):
        _define_scaled(_name, _narrow, _wide)
        _define_for_gfx1250(_name, _narrow, _wide)

for _name, _narrow, _needs in (
    ("fp8", E4M3FNUZ, FP8_FNUZ),
    ("bf8", E5M2FNUZ, FP8_FNUZ),
    ("fp8", E4M3FN, FP8_OCP),
    ("bf8", E5M2, FP8_OCP),
    ("f16", F16, GFX950),
    ("bf16", BF16, GFX950),
):
    define(f"v_cvt_sr_{_name}_f32", partial(_stochastic_from_f32, _narrow), _needs, _STOCHASTIC)
