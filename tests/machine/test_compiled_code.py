"""What Triton's compiler makes of ordinary kernels, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tests.support.marks import each_release
from tests.support.release import RELEASE
from tests.support.targets import EACH_WAVE_SIZE, FOUR_TARGETS, on_each_gpu

pytestmark = pytest.mark.usefixtures("each_gpu")


@triton.jit
def elementwise(a, b, out, FUNCTION: tl.constexpr):
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + index, FUNCTION(tl.load(a + index), tl.load(b + index)))


def apply(function, a, b=None, dtype=None, **options):
    out = np.empty(len(a), dtype or a.dtype)
    elementwise[(len(a) // 1024,)](a, a if b is None else b, out, function, **options)
    return out


def any_bits(dtype, count, seed):
    return np.random.default_rng(seed).integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def assert_same_bits(result, expected):
    numbers = expected == expected
    np.testing.assert_array_equal(result == result, numbers)
    np.testing.assert_array_equal(*(array[numbers].view(f"u{array.itemsize}") for array in (result, expected)))


@triton.jit
def divide(a, b):
    return a / b


@triton.jit
def quotient_and_remainder(a, b):
    return (a // b) ^ (a % b)


@triton.jit
def multiply_then_add(a, b):
    return a * b + a


@triton.jit
def root(a, b):
    return tl.sqrt_rn(a)


@triton.jit
def first(a, b):
    return a


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@on_each_gpu(quick=FOUR_TARGETS)
def test_division_is_correctly_rounded_everywhere(dtype):
    info, count = np.finfo(dtype), 1 << 18
    edges = [0, info.smallest_subnormal, info.smallest_normal, 1, 3, 1 / info.smallest_normal, info.max, np.inf, np.nan]
    a, b = any_bits(dtype, count, 0), any_bits(dtype, count, 1)
    with np.errstate(all="ignore"):
        a[:81], b[:81] = np.repeat(edges, 9), -np.tile(edges, 9)
        # Quotients on and beside the ties between subnormals, where rounding twice would show.
        ties = np.random.default_rng(2).integers(0, 1 << 20, count // 2) + dtype(0.5)
        b[count // 2 :] = np.ldexp(np.frexp(b[count // 2 :])[0], np.arange(count // 2) % (info.maxexp + 1))
        a[count // 2 :] = np.ldexp(ties.astype(dtype) * np.ldexp(b[count // 2 :], -30), info.minexp - info.nmant + 30)
        assert_same_bits(apply(divide, a, b), a / b)


@on_each_gpu(quick=FOUR_TARGETS)
def test_square_root_is_correctly_rounded():
    a = any_bits(np.float32, 1 << 16, 0)
    with np.errstate(all="ignore"):
        if RELEASE < (3, 7):  # its sequence does not scale tiny inputs
            a[np.abs(a) < 2.0**-96] = 0
        assert_same_bits(apply(root, a), np.sqrt(a))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
@on_each_gpu(quick=FOUR_TARGETS)
def test_integer_division_truncates(dtype):
    a, b = any_bits(dtype, 8192, 0), any_bits(dtype, 8192, 1)
    b = b >> (np.arange(8192) % (8 * b.itemsize)).astype(dtype) | dtype(2)
    b[b == -1] = 3
    remainder = np.fmod(a, b)
    np.testing.assert_array_equal(apply(quotient_and_remainder, a, b), (a - remainder) // b ^ remainder)


@pytest.mark.parametrize(
    "dtype", [np.int8, np.int16, np.int64, np.float16, each_release(ml_dtypes.bfloat16), np.float32, np.float64]
)
@on_each_gpu(quick=FOUR_TARGETS)
def test_unfused_arithmetic(dtype):
    a, b = any_bits(dtype, 1 << 16, 0), any_bits(dtype, 1 << 16, 1)
    with np.errstate(all="ignore"):
        assert_same_bits(apply(multiply_then_add, a, b, enable_fp_fusion=False), a * b + a)


@pytest.mark.parametrize("source", [np.int32, np.uint64, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("result", [np.float16, np.float32, np.float64])
@on_each_gpu(quick=FOUR_TARGETS)
def test_conversions_to_float(source, result):
    a = any_bits(source, 1 << 16, 0)
    with np.errstate(all="ignore"):
        assert_same_bits(apply(first, a, dtype=result), a.astype(result))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz, ml_dtypes.bfloat16])
@on_each_gpu(quick=FOUR_TARGETS)
def test_narrow_floats(dtype):
    codes = any_bits(dtype, 1 << 16, 0)
    if RELEASE < (3, 9) and codes.itemsize == 1:  # these decode the fnuz NaN as a number
        codes[codes != codes] = 0
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        halves[~(np.abs(halves) <= float(ml_dtypes.finfo(dtype).max))] = 0
        assert_same_bits(apply(first, codes, dtype=np.float32), codes.astype(np.float32))
        assert_same_bits(apply(first, halves, dtype=dtype), halves.astype(dtype))


@triton.jit
def mixed_functions(a, b):
    return libdevice.sin(a * 1000) + libdevice.pow(tl.abs(a), b) + libdevice.atan2(a, b) + tl.log(tl.abs(b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@on_each_gpu(quick=EACH_WAVE_SIZE)
def test_device_library(dtype):
    a, b = np.random.default_rng(0).uniform(0.5, 2, (2, 4096)).astype(dtype)
    x, y = a.astype(np.float64), b.astype(np.float64)
    expected = np.sin((a * 1000).astype(np.float64)) + x**y + np.arctan2(x, y) + np.log(y)
    np.testing.assert_allclose(apply(mixed_functions, a, b), expected, rtol=0, atol=16 * np.finfo(dtype).eps)


@triton.jit
def sine(a, b):
    return libdevice.sin(a)


@on_each_gpu(quick=EACH_WAVE_SIZE)
def test_sine_of_huge_angles():
    angles = np.ldexp(np.random.default_rng(0).uniform(1, 2, 1024), np.arange(1024))
    # Fusion would let the compiler contract the library's exact products, and so spoil its reduction.
    np.testing.assert_allclose(apply(sine, angles, enable_fp_fusion=False), np.sin(angles), rtol=2**-51)


@triton.jit(noinline=True)
def steps_to_one(number, out):
    steps = 0
    while number != 1:
        number = tl.where(number % 2 == 0, number // 2, 3 * number + 1)
        steps += 1
    tl.store(out, steps)


@triton.jit
def collatz(out):
    steps_to_one(tl.program_id(0) + 1, out + tl.program_id(0))


def test_function_call_with_a_loop(executor):
    out = np.zeros(9, np.int32)
    collatz[(9,)](out)
    assert list(out) == [0, 1, 7, 2, 5, 8, 16, 3, 19]


@triton.jit
def sort_and_count(values, ordered, counts, SIZE: tl.constexpr):
    row = tl.load(values + tl.arange(0, SIZE))
    tl.store(ordered + tl.arange(0, SIZE), tl.sort(row))
    tl.store(counts + tl.arange(0, 16), tl.histogram(row, 16))


@on_each_gpu(quick=EACH_WAVE_SIZE)
def test_sort_and_histogram():
    values = np.random.default_rng(0).integers(0, 16, 512, np.int32)
    ordered, counts = np.empty_like(values), np.empty(16, np.int32)
    sort_and_count[(1,)](values, ordered, counts, 512)
    assert (list(ordered), list(counts)) == (sorted(values), list(np.bincount(values)))


@triton.jit
def subtract_total(source, out, SIZE: tl.constexpr):
    values = tl.load(source + tl.arange(0, SIZE))
    tl.store(out + tl.arange(0, SIZE), values - tl.sum(values))


@on_each_gpu(quick=EACH_WAVE_SIZE)
def test_spills_to_scratch():
    source = np.arange(1 << 16, dtype=np.int64)
    out = np.empty_like(source)
    kernel = subtract_total[(1,)](source, out, len(source), num_warps=16, waves_per_eu=8)
    np.testing.assert_array_equal(out, source - source.sum())
    assert kernel.n_spills


@triton.jit
def accumulate(totals, values, count):
    index = tl.arange(0, 64)
    tl.atomic_add(totals + index, tl.load(values + tl.program_id(0) * 64 + index), index < count)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("count", [1, 63])
@on_each_gpu(quick=FOUR_TARGETS)
def test_atomic_sums_up_to_the_last_element(dtype, count):
    values = np.random.default_rng(0).integers(0, 9, (20, 64))
    totals = np.zeros(count, dtype)
    accumulate[(20,)](totals, values.astype(dtype), count)
    np.testing.assert_array_equal(totals.astype(int), values.sum(0)[:count])
