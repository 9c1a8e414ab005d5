"""Conversions, matrix products and the device libraries on the tl engine."""

import inspect
import json

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from mmasim.nv_ptx.sim import WGMMA
from triton.language.extra import libdevice
from triton.language.extra.hip import libdevice as hip_libdevice

import emu
from tests.support.matrix_model import from_codes
from tests.support.reference import reference_file
from tests.support.release import RELEASE
from tests.support.targets import SIX_TARGETS

FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]


def codes(array):
    return np.where(array != array, 1, array.view(f"u{array.itemsize}"))


@triton.jit
def convert(x, out, SIZE: tl.constexpr):
    tl.store(out + tl.arange(0, SIZE), tl.load(x + tl.arange(0, SIZE)).to(out.dtype.element_ty))


def converted(x, dtype, target, engine="tl"):
    out = np.zeros(len(x), dtype)
    with emu.device(target, engine=engine):
        convert[(1,)](x, out, len(x))
    return out


@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("source", [np.float16, ml_dtypes.bfloat16])
def test_every_half_rounds_to_fp8_and_back(source, dtype):
    x, largest = np.arange(65536, dtype=np.uint16).view(source), float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        expected = x.astype(np.float32).clip(-largest, largest).astype(dtype)
        np.testing.assert_array_equal(codes(converted(x, dtype, "gfx942")), codes(expected))
        np.testing.assert_array_equal(codes(converted(expected, source, "gfx942")), codes(expected.astype(source)))


@pytest.mark.skipif(RELEASE < (3, 9), reason="earlier releases convert infinities in other ways")
@pytest.mark.parametrize("dtype", FP8)
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_overflow_is_that_of_the_compiled_code(target, dtype):
    x = np.float32([65000, -1e9, np.inf, -np.inf, np.nan, -0.0, -1e-9, 470])
    np.testing.assert_array_equal(*(codes(converted(x, dtype, target, engine)) for engine in ("tl", "isa")))


@triton.jit
def multiply(a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    m, n, k, tile = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K), tl.program_id(0)
    left, right = tl.load(a + (tile * M + m) * K + k[None, :]), tl.load(b + (tile * K + k[:, None]) * N + n)
    results = c + (tile * M + m) * N + n
    tl.store(results, tl.dot(left, right, tl.load(results), out_dtype=c.dtype.element_ty))


def product(target, a, b, c, engine="tl"):
    """Of tiles (count, M, K), (count, K, N) and (count, M, N)."""
    d = c.copy()
    with emu.device(target, engine=engine):
        multiply[(len(c),)](np.ascontiguousarray(a), np.ascontiguousarray(b), d, *c.shape[1:], a.shape[2])
    return d


def spread(shape, dtype, seed):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(-4, 5, shape)).astype(dtype)


@pytest.mark.each_release
@pytest.mark.parametrize(
    ("target", "dtype", "size"),
    [
        *((target, np.float16, 32) for target in SIX_TARGETS),
        ("gfx942", ml_dtypes.float8_e4m3fnuz, 32),
        ("gfx942", np.float16, 4),
        ("gfx950", ml_dtypes.float8_e5m2, 32),
        ("gfx1201", ml_dtypes.float8_e4m3fn, 32),
        ("gfx90a", np.float32, 32),
    ],
)
def test_a_dot_has_the_bits_of_the_compiled_one(target, dtype, size):
    operands = spread((1, size, 32), dtype, 0), spread((1, 32, size), dtype, 1), spread((1, size, size), np.float32, 2)
    result = product(target, *operands)
    np.testing.assert_array_equal(result, product(target, *operands, engine="isa"))
    assert (result != operands[0].astype(np.float32) @ operands[1].astype(np.float32) + operands[2]).any()


@pytest.mark.parametrize("name", ["f16_f32", "f16_f16", "bf16_f32", "tf32_f32", "e4m3fn_f32", "e5m2_f32"])
def test_sm90_matches_the_h100_captures(name):
    captures, kinds = np.load(reference_file("hardware_captures/h100_dot_products.npz")), name.split("_")
    a, b, c, d = (from_codes(captures[f"{name}/{key}"], kinds[key in "cd"]) for key in "abcd")
    # Each capture is one element of a tile's diagonal.
    rows, depth = np.arange(40 * 64).reshape(40, 64) % len(c), max(a.shape[1], 8)
    a, b = (np.pad(x, [(0, 0), (0, depth - x.shape[1])])[rows] for x in (a, b))
    result = product("sm90", a, b.swapaxes(1, 2), np.repeat(c[rows][..., None], 64, 2))
    np.testing.assert_array_equal(codes(result.diagonal(0, 1, 2).copy()), codes(d[rows]))


def test_sm90_matches_the_published_model_vectors():
    vectors = np.load(reference_file("mfma_vectors/hopper.npz"))
    forms = json.loads(str(vectors["index"]))["instructions"]
    for name, form in ((name, form) for name, form in forms.items() if name.startswith("wgmma")):
        kinds = zip("ABCD", ("a", "b", "cd", "cd"), strict=True)
        a, b, c, d = (from_codes(vectors[f"{name}/{key}"], form[kind]) for key, kind in kinds)
        np.testing.assert_array_equal(codes(product("sm90", a, b, c)), codes(d), name)


@pytest.mark.parametrize(
    ("name", "dtype", "depth"),
    [("f16.f16", "float16", 16), ("tf32.tf32", "float32", 8), ("e4m3.e4m3", "float8_e4m3fn", 32)],
)
def test_sm90_against_mmasim(name, dtype, depth):
    operands = spread((64, depth), dtype, 0), spread((depth, 8), dtype, 1), spread((64, 8), np.float32, 2)
    tensors = [torch.from_numpy(x.view(f"u{x.itemsize}")).view(getattr(torch, x.dtype.name)) for x in operands]
    expected = WGMMA("Hopper", f"m64n8k{depth}.f32.{name}")(*tensors).numpy()
    np.testing.assert_array_equal(product("sm90", *(x[None] for x in operands))[0], expected)


@triton.jit
def apply(x, out, NAME: tl.constexpr, COUNT: tl.constexpr):
    i = tl.arange(0, 64)
    first, second = tl.load(x + i), tl.load(x + 63 - i)
    tl.store(out + i, getattr(libdevice, NAME)(first) if COUNT == 1 else getattr(libdevice, NAME)(first, second))


@pytest.mark.parametrize("target", ["gfx942", "sm90"])
@pytest.mark.parametrize(
    "name", ["asinh", "atan2", "erfc", "expm1", "fmod", "isinf", "lgamma", "log10", "pow", "round", "rsqrt"]
)
def test_libdevice_against_torch(name, target):
    x, out = np.linspace(0.25, 8.125, 64, dtype=np.float32), np.zeros(64, np.float32)
    count = len(inspect.signature(getattr(hip_libdevice, name)).parameters) - 1
    with emu.device(target, engine="tl") as gpu:
        apply[(1,)](x, out, name, count)
    wide = torch.from_numpy(x).double()
    # C rounds a half away from zero, and torch to even.
    expected = (wide + 0.5).floor() if name == "round" else getattr(torch, name)(*[wide, wide.flip(0)][:count])
    assert gpu.launches[-1].engine == "tl"
    np.testing.assert_array_equal(out, expected.float().numpy())
