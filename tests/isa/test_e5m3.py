"""gfx1250's unsigned scale format in conversions and in WMMA, against ml_dtypes and the CDNA5 manual, 7.12.6."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu import fp_formats
from emu.isa import mma
from tests.support.release import RELEASE
from tests.support.wave import Bench, as_words

E5M3 = ml_dtypes.float8_e5m3fnu
VALUES = np.arange(256, dtype=np.uint8).view(E5M3).astype(np.float32)
TIES = (VALUES[:254] + VALUES[1:255]) / 2
FP16_OVERFLOW = 0x8003F0


def convert(wave, text, *inputs):
    """From v1 onwards to v0, a wave at a time."""
    results = []
    for first in range(0, len(inputs[0]), 32):
        wave.v[0] = 0xAAAAAAAA
        for register, values in enumerate(inputs, 1):
            wave.put(register, values[first : first + 32])
        wave.run(text)
        results.append(wave.get(0))
    return np.concatenate(results)[: len(inputs[0])]


def test_the_manuals_table():
    values = fp_formats.decode([0, 1, 7, 8, 254, 255], "e5m3")
    np.testing.assert_array_equal(values, [0, 2.0**-17, 0.875 * 2.0**-14, 2.0**-14, 114688, np.nan])


def test_the_format_has_no_sign():
    codes = fp_formats.encode([-1.0, -1e-30, -0.0, 1e6, np.inf], "e5m3", saturate=True)
    assert codes.tolist() == [255, 255, 0, 254, 254]
    assert fp_formats.ulp_distance(np.uint8([127]), np.uint8([129]), "e5m3") == 2


def test_every_code_widens(executor):
    words = np.arange(256, dtype=np.uint32) << 8 | 0xFFFF00FF
    result = convert(Bench(executor, target="gfx1250"), "v_cvt_f32_fp8_e64 v0, v1 byte_sel:1 clamp", words)
    np.testing.assert_array_equal(result.view(np.float32), VALUES)


def test_pairs_round_to_nearest_even(executor):
    low = np.concatenate([VALUES, TIES, np.nextafter(TIES, np.float32(0)), np.nextafter(TIES, np.float32(np.inf))])
    high = low[::-1].copy()
    result = convert(Bench(executor, target="gfx1250"), "v_cvt_pk_fp8_f32 v0.h, v1, v2 clamp", low, high)
    expected = np.stack([*np.full((2, len(low)), 0xAA), *(x.astype(E5M3).view(np.uint8) for x in (low, high))], 1)
    np.testing.assert_array_equal(result.view(np.uint8).reshape(-1, 4), expected)


@pytest.mark.parametrize("name", ["v_cvt_pk_fp8_f32", "v_cvt_sr_fp8_f32"])
@pytest.mark.parametrize(("mode", "overflow"), [(0x3F0, 255), (FP16_OVERFLOW, 254)])
def test_overflow_nan_and_negative_numbers(name, mode, overflow):
    values = np.float32([1e6, np.inf, np.nan, -1.5])
    result = convert(Bench("stepper", mode, "gfx1250"), f"{name} v0, v1, v2 clamp", values, np.zeros(4, np.uint32))
    assert (result & 255).tolist() == [overflow, overflow, 255, 0b01111_100]


@pytest.mark.parametrize(("random", "step"), [(0x7FFFFFFF, 0), (0x80000000, 1)])
def test_random_bits_decide_a_tie(executor, random, step):
    text, randoms = "v_cvt_sr_fp8_f32 v0, v1, v2 byte_sel:2 clamp", np.full(254, random, np.uint32)
    result = convert(Bench(executor, target="gfx1250"), text, TIES, randoms)
    np.testing.assert_array_equal(result, 0xAA00AAAA | (np.arange(254) + step) << 16)


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("gfx1201", "v_cvt_f32_fp8_e64 v0, v1"),
        ("gfx950", "v_cvt_pk_fp8_f32 v0, v1, v2"),
        ("gfx1201", "v_cvt_sr_fp8_f32 v0, v1, v2"),
        ("gfx1250", "v_cvt_pk_bf8_f32 v0, v1, v2"),
        ("gfx1250", "v_cvt_sr_fp8_f16 v0, v1, v2"),
    ],
)
def test_other_conversions_refuse_the_modifier(target, text):
    with pytest.raises(emu.UnsupportedError, match="unknown modifier clamp"):
        Bench("stepper", target=target).run(f"{text} clamp")


@triton.jit
def there_and_back(x, out):
    i = tl.arange(0, 128)
    text: tl.constexpr = "v_cvt_sr_fp8_f32 $0, $1, 0 clamp\nv_cvt_f32_fp8_e64 $0, $0 clamp"
    tl.store(out + i, tl.inline_asm_elementwise(text, "=v,v", [tl.load(x + i)], tl.float32, True, 1))


@pytest.mark.skipif(RELEASE < (3, 9), reason="older assemblers lack a few instructions")
def test_in_a_kernel():
    out = np.zeros(128, np.float32)
    with emu.device("gfx1250"):
        there_and_back[(1,)](TIES[126:].copy(), out)
    np.testing.assert_array_equal(out, VALUES[126:254])


@pytest.mark.filterwarnings("ignore::emu.UnverifiedWarning")
def test_scales_of_wmma(executor):
    """A is ones, and column n of B picks block n % 4, so each result is 32 times a product of two scales."""
    name, rng = "v_wmma_scale_f32_16x16x128_f8f6f4", np.random.default_rng(0)
    codes = rng.integers(0, 255, (2, 16, 4), np.uint8)
    codes[0, 0], codes[0, 1, 0] = (0, 1, 7, 254), 255
    picks = np.arange(128)[:, None] // 32 == np.arange(16) % 4
    a, b = np.ones((16, 128), ml_dtypes.float4_e2m1fn), picks.astype(ml_dtypes.float4_e2m1fn)
    expected = np.repeat(VALUES[codes[0]], 32, 1).astype(np.float64) @ (picks * np.repeat(VALUES[codes[1]], 32, 1).T)
    scale_a, scale_b = codes.view(E5M3)
    np.testing.assert_array_equal(
        mma("gfx1250", name, a, b, np.zeros((16, 16), np.float32), scale_a, scale_b), expected
    )

    wave = Bench(executor, target="gfx1250")
    for first, rows in ((8, a), (16, b.T)):
        wave.v[first : first + 8] = as_words(
            rows.view(np.uint8).reshape(16, 2, 2, 32).transpose(2, 0, 1, 3).reshape(32, 64), 4
        )
    wave.v[24:26, :16] = codes.view(np.uint32)[..., 0]
    modifiers = [f"matrix_{side}_fmt:MATRIX_FMT_FP4 matrix_{side}_scale_fmt:MATRIX_SCALE_FMT_E5M3" for side in "ab"]
    wave.run(f"{name} v[0:7], v[8:15], v[16:23], 0, v24, v25 {' '.join(modifiers)}")
    np.testing.assert_array_equal(np.vstack(np.hsplit(wave.v[:8].view(np.float32), 2)), expected)


def test_two_fp4_operands_need_scales_of_one_format():
    a, c = np.ones((16, 128), ml_dtypes.float4_e2m1fn), np.zeros((16, 16), np.float32)
    scales = np.ones((16, 4), E5M3), np.ones((16, 4), ml_dtypes.float8_e4m3fn)
    with pytest.raises(emu.UsageError, match="scales of the same format"):
        mma("gfx1250", "v_wmma_scale_f32_16x16x128_f8f6f4", a, a.T, c, *scales)
