"""The example kernels that quantise, lock, sort, draw and move values, on ragged shapes and every target.

Triton compiles again for each block size, and for an integer that is 1 or a multiple of 16, so a test's shapes agree
in those where they can.
"""

import math
import runpy

import ml_dtypes
import numpy as np
import pytest
import torch

import emu
from kernels import dropout, gather, half_atomics, layer_norm_backward, rms_norm_quantized, silu_multiply, top_k
from kernels.verify import worst_error
from tests.support.marks import each_release, slow
from tests.support.targets import SIX_TARGETS

every_target = pytest.mark.parametrize("gpu", SIX_TARGETS, indirect=True)


@pytest.fixture
def gpu(request):
    with emu.device(request.param) as device:
        torch.manual_seed(0)
        yield device


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def assert_rounded_to_nearest(result, exact):
    """Either neighbour will do only where float32's error could carry the value across a tie."""
    dtype = getattr(ml_dtypes, str(result.dtype).removeprefix("torch."))
    first, second = ((exact.numpy() * (1 + error)).astype(dtype).astype(float) for error in (-(2**-18), 2**-18))
    values = result.cpu().double().numpy()
    np.testing.assert_array_equal(values, np.where(values == first, first, second))


@every_target
@pytest.mark.parametrize(("rows", "columns"), [(1, 3), each_release(5, 257), (9, 781)])
def test_silu_multiply(rows, columns, gpu):
    x = normal(rows, 2 * columns, dtype=torch.bfloat16)
    x[0, 0], x[0, 1], x[0, columns], x[0, columns + 1] = 9, 9, 9, -9
    result, expected = silu_multiply.silu_multiply(x, 0.01), silu_multiply.reference(x, 0.01)
    assert worst_error(result, expected) <= silu_multiply.TOLERANCE
    assert_rounded_to_nearest(result, expected)
    limit = torch.finfo(result.dtype).max
    assert result.cpu().double()[0, :2].tolist() == [limit, -limit]


@every_target
@pytest.mark.parametrize(("rows", "columns"), [(2, 63), (3, 513), (9, 781)])
def test_rms_norm_quantized(rows, columns, gpu):
    x, weight = normal(rows, columns, dtype=torch.float16), normal(columns)
    x[1] = 0
    result, scales = rms_norm_quantized.rms_norm_quantized(x, weight)
    expected, expected_scales = rms_norm_quantized.reference(x, weight)
    assert worst_error(result, expected) <= rms_norm_quantized.TOLERANCE
    assert_rounded_to_nearest(result, expected)
    assert worst_error(scales.cpu() / expected_scales, torch.ones(rows)) <= rms_norm_quantized.SCALE_TOLERANCE


@every_target
@pytest.mark.parametrize("shape", [(1, 63), slow((7, 513)), (61, 781)])
def test_layer_norm_backward(shape, gpu):
    inputs = normal(*shape) + 1, normal(shape[1]), normal(*shape)
    results = layer_norm_backward.layer_norm_backward(*inputs)
    for result, expected in zip(results, layer_norm_backward.reference(*inputs), strict=True):
        assert worst_error(result, expected) <= layer_norm_backward.TOLERANCE


def rows_to_rank(columns):
    """A row of random values, and rows of ties, of negatives and with infinities."""
    x = normal(5, columns)
    x[1] = torch.randint(-2, 3, (columns,), device="cuda")
    x[2] = -x[2].abs()
    x[3, 0], x[3, -1] = -math.inf, math.inf
    x[4] = -math.inf
    return x


@every_target
@pytest.mark.parametrize("columns", [5, 129, 201])
def test_sort(columns, gpu):
    x = rows_to_rank(columns)
    assert top_k.sort(x).tolist() == top_k.sort_reference(x).tolist()


@every_target
@pytest.mark.parametrize(("columns", "k"), [(3, 3), (129, 8), (201, 6)])
def test_top_k(columns, k, gpu):
    x = rows_to_rank(columns)
    for result, expected in zip(top_k.top_k(x, k), top_k.top_k_reference(x, k), strict=True):
        assert result.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([2**32 - 1] * 4, 2**64 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox_reference_gives_the_known_answers_of_random123(counter, key, words):
    assert dropout.philox(np.array([counter]), key).tolist() == [words]


@every_target
@pytest.mark.parametrize(
    ("length", "rate", "seed"), [(3, 0.0, 7), (1025, 0.9, 7), (1023, 0.5, 2**40 + 3), (5001, 0.3, 2**63 - 1)]
)
def test_dropout(length, rate, seed, gpu):
    x = normal(length)
    result = dropout.dropout(x, rate, seed)
    assert worst_error(result, dropout.reference(x, rate, seed)) == 0
    assert abs((result == 0).sum().item() - rate * length) <= 4 * math.sqrt(rate * (1 - rate) * length)


@every_target
@pytest.mark.parametrize(
    ("shape", "axis", "out_shape"), [((37, 101), 0, (50, 101)), ((37, 101), 1, (37, 23)), ((3, 5), 1, (3, 300))]
)
def test_gather(shape, axis, out_shape, gpu):
    inputs = normal(*shape), axis, torch.randint(shape[axis], out_shape, dtype=torch.int32, device="cuda")
    assert worst_error(gather.gather(*inputs), gather.reference(*inputs)) == 0


@every_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("realign", [False, True])
@pytest.mark.parametrize("columns", [6, 201])
def test_half_atomics_at_odd_addresses(columns, realign, dtype, gpu):
    signal, rows = (torch.randint(-8, 9, shape, device="cuda").to(dtype) for shape in [(400,), (30, columns)])
    inputs = signal, rows, 2 * torch.randint(100, (30,), device="cuda") + 1
    assert worst_error(half_atomics.overlap_add(*inputs, realign), half_atomics.reference(*inputs)) == 0
    launch = gpu.launches[-1]
    # For the others, the compiler turns even an aligned pair into compare-and-swap.
    is_packed = realign and launch.target in ("gfx942", "gfx950")
    assert any("atomic_pk_add" in name for name in launch.counts) == is_packed


@pytest.mark.parametrize("gpu", ["gfx942"], indirect=True)
@pytest.mark.parametrize(
    "example", [silu_multiply, rms_norm_quantized, layer_norm_backward, top_k, dropout, gather, half_atomics]
)
def test_example_runs_as_a_script(example, gpu, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "on cuda:0 verified" in capsys.readouterr().out
