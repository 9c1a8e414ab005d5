"""The example kernels that are built on matrix products, on ragged shapes and every target.

Triton compiles again for an integer that is 1 or a multiple of 16, so a test's shapes agree in that where they can.
"""

import math
import runpy
from itertools import accumulate

import pytest
import torch

import emu
from kernels import (
    flash_attention,
    flash_attention_backward,
    fp8_matmul,
    gluon_matmul,
    gluon_mx_matmul,
    gluon_wmma_matmul,
    hstu_attention,
    mixture_of_experts,
    mx_matmul,
)
from kernels.verify import worst_error
from tests.support.marks import each_release, slow
from tests.support.targets import SIX_TARGETS, WAVE32


@pytest.fixture(autouse=True, params=SIX_TARGETS)
def gpu(request):
    with emu.device(request.param) as device:
        torch.manual_seed(0)
        yield device


def on(*targets):
    return pytest.mark.parametrize("gpu", targets, indirect=True)


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def ran(gpu, pattern):
    return any(pattern in name for name in gpu.launches[-1].counts)


@pytest.mark.parametrize("kind", [0, 1], ids=["e4m3", "e5m2"])
@pytest.mark.parametrize(("m", "n", "k"), [slow(2, 3, 16), (70, 45, 208)])
def test_fp8_matmul(m, n, k, kind, gpu):
    dtype = fp8_matmul.fp8_types()[kind]
    a, b = (fp8_matmul.quantize(fp8_matmul.random_matrix(rows, k), dtype) for rows in (m, n))
    assert worst_error(fp8_matmul.fp8_matmul(*a, *b), fp8_matmul.reference(*a, *b)) <= fp8_matmul.TOLERANCE
    target = gpu.launches[-1].target
    assert str(dtype).endswith("fnuz") == (target in ("gfx90a", "gfx942"))
    assert ran(gpu, "v_mfma") or ran(gpu, "v_wmma") or target == "gfx90a"  # which has no FP8 matrix instructions


def widely_spread_fp8():
    dtype = fp8_matmul.fp8_types()[0]
    return [part for rows in (70, 45) for part in fp8_matmul.quantize(normal(rows, 208).float(), dtype)]


@on("gfx90a", "gfx942", *WAVE32)  # gfx950 is next
def test_fp8_matmul_keeps_small_products(gpu):
    inputs = widely_spread_fp8()
    assert worst_error(fp8_matmul.fp8_matmul(*inputs), fp8_matmul.reference(*inputs)) <= fp8_matmul.TOLERANCE


@on("gfx950")
def test_fp8_matmul_cuts_small_products_13_bits_below_the_largest(gpu):
    a, b = torch.zeros(2, 2, 16, device="cuda")
    # The large products cancel, and leave a small one that is either the last bit kept or the first one cut.
    a[:, :3] = torch.tensor([[64, 64, 1], [64, 64, 0.5]], device="cuda")
    b[:, :3] = torch.tensor([128, -128, 1], device="cuda")
    a, b, ones = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), torch.ones(2, device="cuda")
    assert fp8_matmul.reference(a, ones, b, ones)[:, 0].tolist() == [1, 0.5]
    assert fp8_matmul.fp8_matmul(a, ones, b, ones)[:, 0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("gpu", "fmt", "tile"),
    [
        *(("gfx950", fmt, tile) for fmt in ("e2m1", "e4m3") for tile in (16, 32)),
        # These widen in software, which is slow to compile, so each takes every format and tile only once.
        ("gfx90a", "e2m1", 16),
        slow("gfx90a", "e4m3", 32),
        ("gfx942", "e2m1", 32),
        slow("gfx942", "e4m3", 16),
        ("gfx1100", "e2m1", 16),
        ("gfx1201", "e4m3", 16),
        *(("gfx1250", fmt, 16) for fmt in ("e2m1", "e4m3")),
    ],
    indirect=["gpu"],
)
@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 32), (70, 45, 608)])
def test_mx_matmul(m, n, k, fmt, tile, gpu):
    a, b = mx_matmul.random_matrix(m, k), mx_matmul.random_matrix(n, k)
    result = mx_matmul.mx_matmul(mx_matmul.prepare(a, fmt, tile), mx_matmul.prepare(b, "e2m1", tile))
    assert worst_error(result, mx_matmul.reference(a, fmt, b)) <= mx_matmul.TOLERANCE
    assert ran(gpu, f"v_mfma_scale_f32_{tile}x{tile}") == (gpu.launches[-1].target == "gfx950")


@pytest.mark.parametrize(("heads", "length"), [slow(1, 2), (3, 33), slow(2, 103)])
def test_flash_attention_backward(heads, length):
    q, k, v, d_out = normal(4, heads, length, 32)
    out = flash_attention.reference(q, k, v).half().cuda()
    results = flash_attention_backward.flash_attention_backward(q, k, v, out, d_out)
    for result, expected in zip(results, flash_attention_backward.reference(q, k, v, d_out), strict=True):
        assert worst_error(result, expected) <= flash_attention_backward.TOLERANCE


@pytest.mark.parametrize("lengths", [[2], [0, 1, 5, 0], [70, 32, 0, 33, 1]])
def test_hstu_attention(lengths):
    offsets = torch.tensor([0, *accumulate(lengths)], device="cuda")
    inputs = (*normal(3, sum(lengths), 3, 32), offsets, max(lengths))
    error = worst_error(hstu_attention.hstu_attention(*inputs), hstu_attention.reference(*inputs))
    assert error <= hstu_attention.TOLERANCE


@pytest.mark.parametrize("routing", ["random", "tied", "lopsided"])
@pytest.mark.parametrize(("tokens", "experts", "k", "n"), [(2, 7, 3, 5), (131, 6, 72, 40)])
def test_mixture_of_experts(tokens, experts, k, n, routing):
    logits = normal(tokens, experts, dtype=torch.float32)
    if routing == "tied":
        logits = logits.round()
    if routing == "lopsided":
        # The first and last experts get no tokens, and one in between gets them all.
        logits[:, 0] = logits[:, -1] = -9
        logits[:, 2] = logits.amax(1) + 1
    matrices = normal(experts, k, n, dtype=torch.bfloat16) / math.sqrt(k)
    inputs = normal(tokens, k, dtype=torch.bfloat16), logits, matrices, 2
    error = worst_error(mixture_of_experts.mixture_of_experts(*inputs), mixture_of_experts.reference(*inputs))
    assert error <= mixture_of_experts.TOLERANCE


@on("gfx942", "gfx950")  # Triton cannot lower an asynchronous copy for gfx90a
@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 16), each_release(65, 63, 64), (130, 75, 208)])
def test_gluon_matmul(m, n, k, gpu):
    a, b = normal(m, k), normal(n, k)
    assert worst_error(gluon_matmul.gluon_matmul(a, b), gluon_matmul.reference(a, b)) <= gluon_matmul.TOLERANCE
    assert ran(gpu, "v_mfma")


@on(*WAVE32)
@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 5), each_release(65, 63, 33), (130, 75, 203)])
def test_gluon_wmma_matmul(m, n, k, gpu):
    a, b = normal(m, k), normal(n, k)
    error = worst_error(gluon_wmma_matmul.gluon_wmma_matmul(a, b), gluon_wmma_matmul.reference(a, b))
    assert error <= gluon_wmma_matmul.TOLERANCE
    assert ran(gpu, "v_wmma")


@on("gfx1250")
@pytest.mark.parametrize("fmt", ["e2m1", "e4m3"])
@pytest.mark.parametrize(("m", "n", "k"), [(2, 3, 32), (150, 131, 352)])
def test_gluon_mx_matmul(m, n, k, fmt, gpu):
    a, b = mx_matmul.random_matrix(m, k), mx_matmul.random_matrix(n, k)
    result = gluon_mx_matmul.gluon_mx_matmul(gluon_mx_matmul.prepare(a, fmt), gluon_mx_matmul.prepare(b, "e2m1"))
    assert worst_error(result, mx_matmul.reference(a, fmt, b)) <= gluon_mx_matmul.TOLERANCE
    assert ran(gpu, "v_wmma_scale") and ran(gpu, "tensor_load_to_lds") and ran(gpu, "tensor_store_from_lds")


@on("gfx1250")
@pytest.mark.parametrize("example", [gluon_wmma_matmul, gluon_mx_matmul], ids=lambda example: example.__name__)
def test_wmma_example_runs_as_a_script(example, gpu, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "on cuda:0 verified" in capsys.readouterr().out


@on("gfx950")
@pytest.mark.parametrize(
    "example", [fp8_matmul, mx_matmul, flash_attention_backward, hstu_attention, mixture_of_experts, gluon_matmul]
)
def test_example_runs_as_a_script(example, gpu, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "on cuda:0 verified" in capsys.readouterr().out
