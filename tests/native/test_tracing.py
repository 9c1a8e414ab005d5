"""Traced code against NumPy and Python's own arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from emu.native import lanes
from emu.native.compiler import host_compiler
from emu.native.function import Function

RNG = np.random.default_rng(0)


def traced(key, compute, *arrays):
    expected = compute(*arrays)
    result = np.empty(len(expected), np.uint8 if expected.dtype == bool else expected.dtype)

    def trace(function):
        out, *addresses = function.parameters
        value = compute(*(function.load(at, array.dtype, 64) for at, array in zip(addresses, arrays, strict=True)))
        assert value.dtype == expected.dtype
        function.store(out, value.astype(result.dtype))
        function.finish(0)

    # The test's own code is not part of the cache key's source digest, so its IR is the key.
    probe = Function(key, 1 + len(arrays))
    trace(probe)
    compiled = host_compiler().callable(probe.module_text(), 1 + len(arrays), trace)
    compiled(*(array.ctypes.data for array in (result, *arrays)))
    return result.astype(expected.dtype), expected


@pytest.mark.parametrize("types", [("u1", "u1"), ("i2", "u2"), ("u4", "i4"), ("i4", "i4"), ("u8", "u4"), ("i8", "i8")])
@pytest.mark.parametrize(
    "operation", [np.add, np.multiply, np.left_shift, np.right_shift, np.minimum, np.less, np.bitwise_xor]
)
def test_integers_promote_and_wrap_as_in_numpy(types, operation):
    left = RNG.integers(-(2**63), 2**63, 64).astype(types[0])
    right = RNG.integers(-3, 70, 64).astype(types[1])
    np.testing.assert_array_equal(*traced("f", operation, left, right))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fma_rounds_once(dtype):
    # Products that lie on a tie, with an addend too small for the next wider type to keep.
    info = np.finfo(dtype)
    half = (info.nmant + 1) // 2
    a = (1 + RNG.integers(0, 8, 64) * 2.0**-half).astype(dtype) * dtype(64)
    b = (1 + RNG.integers(0, 8, 64) * 2.0 ** (half - info.nmant - 1)).astype(dtype) * dtype(64)
    c = RNG.choice([-1, 1], 64).astype(dtype) * info.smallest_subnormal
    for results in traced("f", lanes.fma, a, b, c):
        for x, y, z, result in zip(a, b, c, results, strict=True):
            exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
            assert abs(Fraction(float(result)) - exact) < Fraction(float(np.spacing(result))) / 2


@pytest.mark.parametrize(
    ("compute", "model"),
    [
        (lanes.leading_zeros, lambda text: len(text) - len(text.lstrip("0"))),
        (lanes.trailing_zeros, lambda text: len(text) - len(text.rstrip("0"))),
        (lanes.reverse_bits, lambda text: int(text[::-1], 2)),
    ],
)
def test_bit_counting(compute, model):
    values = RNG.integers(0, 1 << 32, 64, np.uint32) << RNG.integers(0, 33, 64, np.uint32) >> np.uint32(3)
    for results in traced("f", compute, values):
        assert results.tolist() == [model(f"{value:032b}") for value in values]


def test_a_traced_value_cannot_decide_a_python_branch():
    with pytest.raises(TypeError, match="cannot steer"):
        bool(Function("f", 1).parameters[0] > 0)
