"""Every code, and every midpoint with its neighbours, against gfloat and ml_dtypes."""

import subprocess
import sys
from dataclasses import replace

import gfloat
import ml_dtypes
import numpy as np
import pytest
import torch
import triton.language as tl
from gfloat import RoundMode, formats

import emu
from emu.fp_formats import FORMATS, decode, encode, get_format

FNUZ = {"has_nz": False, "num_high_nans": 0, "domain": gfloat.Domain.Finite}
ORACLES = {
    "f16": formats.format_info_binary16,
    "bf16": formats.format_info_bfloat16,
    "tf32": replace(formats.format_info_binary32, k=19, precision=11, num_high_nans=2**10 - 1),
    "e4m3fn": formats.format_info_ocp_e4m3,
    "e5m2": formats.format_info_ocp_e5m2,
    "e4m3fnuz": replace(formats.format_info_ocp_e4m3, bias=8, **FNUZ),
    "e5m2fnuz": replace(formats.format_info_ocp_e5m2, bias=16, **FNUZ),
    "e2m3": formats.format_info_ocp_e2m3,
    "e3m2": formats.format_info_ocp_e3m2,
    "e2m1": formats.format_info_ocp_e2m1,
    "e8m0": formats.format_info_ocp_e8m0,
    "e5m3": replace(formats.format_info_ocp_e4m3, is_signed=False, has_nz=False, bias=15),
}
SIGNED = [name for name in ORACLES if name not in ("e8m0", "e5m3")]
MODES = {
    "nearest_even": RoundMode.TiesToEven,
    "toward_zero": RoundMode.TowardZero,
    "up": RoundMode.TowardPositive,
    "down": RoundMode.TowardNegative,
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_identical(result, expected):
    """Signs of zero count; those of NaN do not."""
    np.testing.assert_array_equal(result, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


def all_values(name):
    return gfloat.decode_ndarray(ORACLES[name], np.arange(2 ** ORACLES[name].k))


def hard_inputs(name, dtype):
    if np.dtype(dtype).itemsize == 2:
        inputs = np.arange(2**16, dtype=np.uint16).view(dtype)
    else:
        values = all_values(name)
        grid = np.unique(np.abs(values[np.isfinite(values)]))
        grid = np.append(grid, 2 * grid[-1] - grid[-2])
        extremes = [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf, np.nan]
        points = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, extremes]).astype(dtype)
        inputs = np.concatenate([points, np.nextafter(points, dtype(np.inf)), np.nextafter(points, dtype(0))])
        inputs = np.concatenate([inputs, -inputs])
    return inputs if FORMATS[name].has_nan else inputs[inputs == inputs]


@pytest.mark.parametrize("name", ORACLES)
def test_every_code(name):
    fmt, oracle = FORMATS[name], ORACLES[name]
    codes = (np.arange(2**oracle.k) << fmt.padding_bits).astype(fmt.code_dtype)
    values = decode(codes, name)
    assert_identical(values, all_values(name))
    assert_identical(values, codes.view(fmt.dtype).astype(np.float32))
    np.testing.assert_array_equal(encode(values, name)[values == values], codes[values == values])
    assert (fmt.max, fmt.smallest_normal, fmt.smallest_positive) == (
        oracle.max,
        oracle.smallest_normal,
        oracle.smallest,
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", SIGNED)
def test_midpoints_against_gfloat(name, dtype):
    inputs = hard_inputs(name, dtype)
    # gfloat's own scaling overflows on the last few float64 values.
    wide = inputs.astype(np.float32 if inputs.itemsize == 2 else dtype).astype(np.float64)
    for rounding, mode in MODES.items():
        for saturate in (False, True):
            expected = gfloat.round_ndarray(ORACLES[name], wide, mode, saturate or not FORMATS[name].has_nan)
            assert_identical(decode(encode(inputs, name, rounding, saturate), name), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", [name for name in ORACLES if name != "tf32"])
def test_midpoints_against_ml_dtypes(name, dtype):
    fmt, inputs = FORMATS[name], hard_inputs(name, dtype)
    wide = inputs.astype(np.float32)
    if name == "e8m0":
        # ml_dtypes takes everything between the two smallest values to the larger, even where it is not nearer.
        inputs, wide = (array[~((wide > 2.0**-127) & (wide < 1.5 * 2.0**-127))] for array in (inputs, wide))
    assert_identical(decode(encode(inputs, name), name), wide.astype(fmt.dtype).astype(np.float32))
    if fmt.bits <= 8:
        np.testing.assert_array_equal(encode(wide, name), wide.astype(fmt.dtype).view(np.uint8))


@pytest.mark.parametrize("rounding", MODES)
def test_e8m0_against_gfloat(rounding):
    inputs = hard_inputs("e8m0", np.float64)
    inputs = inputs[inputs >= 2.0**-127]
    expected = gfloat.round_ndarray(
        ORACLES["e8m0"], inputs, RoundMode.TiesToAway if rounding == "nearest_even" else MODES[rounding]
    )
    assert_identical(decode(encode(inputs, "e8m0", rounding), "e8m0"), expected)


@pytest.mark.parametrize("rounding", MODES)
def test_float32_against_gfloat(rounding):
    rng = np.random.default_rng(0)
    inputs = np.ldexp(rng.integers(-(2**25), 2**25, 5000).astype(float), rng.integers(-180, 105, 5000))
    expected = gfloat.round_ndarray(formats.format_info_binary32, inputs, MODES[rounding])
    assert_identical(decode(encode(inputs, "f32", rounding), "f32"), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("name", ["bf16", "e4m3fn", "e5m2fnuz", "e2m1"])
def test_stochastic_against_gfloat(name, dtype):
    rng, count = np.random.default_rng(0), np.iinfo(dtype).bits
    inputs = (rng.standard_normal(20_000) * 2.0 ** rng.integers(-40, 18, 20_000)).astype(np.float32)
    random = rng.choice([0, 2**count - 1, *rng.integers(0, 2**count, 20)], len(inputs))
    expected = gfloat.round_ndarray(
        ORACLES[name], inputs.astype(float), RoundMode.StochasticFastest, True, random, count
    )
    assert_identical(decode(encode(inputs, name, "stochastic", True, random.astype(dtype)), name), expected)


def test_stochastic_rounding_is_unbiased():
    codes = encode(np.full(256, -1.03125), "e4m3fn", "stochastic", random_bits=np.arange(256, dtype=np.uint8))
    assert decode(codes, "e4m3fn").mean() == -1.03125


@pytest.mark.parametrize("name", ["bf16", "e4m3fnuz", "e8m0"])
def test_compiled_and_short_paths_agree(name):
    inputs = np.random.default_rng(0).integers(0, 2**32, 8191, np.uint32).view(np.float32)
    for rounding in MODES:
        pieces = [encode(piece, name, rounding) for piece in np.array_split(inputs, 8)]
        np.testing.assert_array_equal(encode(inputs, name, rounding), np.concatenate(pieces))


def test_shapes_and_kinds_of_input():
    assert encode(1, "e4m3fn").shape == () and encode([[1.0, 2]], "e4m3fn").tolist() == [[0x38, 0x40]]
    assert encode(np.zeros((0, 3)), "f16").shape == (0, 3)
    strided = np.arange(20_000, dtype=">f4").reshape(100, 200).T[::2]
    np.testing.assert_array_equal(encode(strided, "f16"), strided.astype(np.float16).view(np.uint16))
    assert encode(torch.tensor([1.5], dtype=torch.bfloat16, requires_grad=True), "e2m1").tolist() == [3]
    assert decode(torch.tensor([1.5]).to(torch.float8_e5m2), torch.float8_e5m2).tolist() == [1.5]


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("e4m3fn", [ml_dtypes.float8_e4m3fn, np.dtype(ml_dtypes.float8_e4m3fn), torch.float8_e4m3fn, tl.float8e4nv]),
        ("e5m2fnuz", [torch.float8_e5m2fnuz, tl.float8e5b16]),
        ("e4m3fnuz", [tl.float8e4b8]),
        ("f16", [np.float16, torch.half, tl.float16]),
        ("bf16", [ml_dtypes.bfloat16, tl.bfloat16]),
        ("tf32", ["xf32"]),
        ("e8m0", [torch.float8_e8m0fnu]),
    ],
)
def test_other_libraries_names(name, others):
    assert {get_format(other).name for other in others} == {name}


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: encode(1, "e4m3"), "unknown format 'e4m3'"),
        (lambda: encode(1, ml_dtypes.float8_e4m3), "unknown format"),
        (lambda: encode(1, tl.float8e4b15), "unknown format"),
        (lambda: encode([1, np.nan], "e2m1"), "e2m1 has no NaN"),
        (lambda: encode(1, "f16", "sideways"), "unknown rounding 'sideways'"),
        (lambda: encode(1, "f16", "stochastic"), "needs random_bits"),
        (lambda: encode(1, "f16", random_bits=np.uint8(1)), "needs random_bits"),
        (lambda: encode(1, "f16", "stochastic", random_bits=5), "must be uint8"),
        (lambda: encode([1, 2], "f16", "stochastic", random_bits=np.uint8([1, 2, 3])), "shape"),
        (lambda: encode(1j, "f16"), "complex"),
        (lambda: encode("1", "f16"), "real numbers"),
        (lambda: encode(2**60 + 1, "f32"), "rounded twice"),
        (lambda: decode(16, "e2m1"), "16 is not a code of e2m1"),
        (lambda: decode(np.int8(-1), "e5m2"), "-1 is not a code"),
        (lambda: decode(1.0, "e5m2"), "must be integers"),
    ],
)
def test_bad_input_is_named(call, named):
    with pytest.raises(emu.UsageError, match=named):
        call()


def test_loads_neither_triton_nor_torch():
    script = """
import sys, emu, numpy
emu.fp_formats.encode(numpy.ones(10_000), "e5m2"), emu.isa.mma, emu.layouts.matrix_operand
print(sorted({"triton", "torch", "hypothesis"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
