"""The suite that `small_suite` runs where Triton's tests are absent. Nearly every case compiles a kernel."""

import os

import pytest
import torch
import triton
import triton.language as tl

pytestmark = pytest.mark.interpreter

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.float32, torch.float64]
SHAPES = [(4, 32), (32, 16), (16, 128)]


def small_integers(shape: tuple[int, ...], dtype: torch.dtype, seed: int = 0) -> torch.Tensor:
    """Their sums and products are exact in every type."""
    return torch.randint(0, 8, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


@triton.jit
def tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def combine(x, y, out, OPERATOR: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    a, b = tl.load(x + at), tl.load(y + at)
    if OPERATOR == "add":
        result = a + b
    elif OPERATOR == "mul":
        result = a * b
    elif OPERATOR == "maximum":
        result = tl.maximum(a, b)
    else:
        result = a < b
    tl.store(out + at, result)


@pytest.mark.parametrize("operator", ["add", "mul", "maximum", "lt"])
@pytest.mark.parametrize("second", [torch.int8, torch.int32, torch.float32], ids=str)
@pytest.mark.parametrize("first", INTEGERS + FLOATS, ids=str)
def test_binary_operator(first, second, operator):
    x, y = small_integers((128,), first), small_integers((128,), second, seed=1)
    expected = getattr(torch, operator)(x, y)
    out = torch.empty_like(expected, device=DEVICE)
    combine[(1,)](x.to(DEVICE), y.to(DEVICE), out, operator, 128)
    assert torch.equal(out.cpu(), expected)


@triton.jit
def along_axis(x, out, OPERATOR: tl.constexpr, AXIS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    values = tl.load(x + tile(ROWS, COLUMNS))
    if OPERATOR == "cumsum":
        tl.store(out + tile(ROWS, COLUMNS), tl.cumsum(values, AXIS))
    elif OPERATOR == "sum":
        tl.store(out + tl.arange(0, values.shape[1 - AXIS]), tl.sum(values, AXIS))
    else:
        tl.store(out + tl.arange(0, values.shape[1 - AXIS]), tl.max(values, AXIS))


@pytest.mark.parametrize("operator", ["sum", "amax", "cumsum"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [torch.int32, torch.float16, torch.float32], ids=str)
def test_reduction_or_scan(dtype, shape, axis, operator):
    x = small_integers(shape, dtype)
    expected = getattr(torch, operator)(x, axis).to(dtype)
    out = torch.empty_like(expected, device=DEVICE)
    along_axis[(1,)](x.to(DEVICE), out, operator, axis, *shape)
    assert torch.equal(out.cpu(), expected)


@triton.jit
def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    tl.store(out + tile(M, N), tl.dot(tl.load(a + tile(M, K)), tl.load(b + tile(K, N))))


@pytest.mark.parametrize("sizes", [(16, 16, 32), (32, 32, 32), (64, 32, 64), (64, 64, 32)], ids=str)
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32], ids=str)
def test_dot(dtype, sizes):
    m, n, k = sizes
    a, b = small_integers((m, k), dtype), small_integers((k, n), dtype, seed=1)
    out = torch.empty(m, n, device=DEVICE)
    product[(1,)](a.to(DEVICE), b.to(DEVICE), out, m, n, k)
    assert torch.equal(out.cpu(), a.float() @ b.float())


@triton.jit
def add_rows(x, out, length, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * length + at, mask=at < length, other=0)
    tl.atomic_add(out + at, row, mask=at < length)


@pytest.mark.parametrize("length", [5, 48, 200])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=str)
def test_masked_atomic_add(dtype, length):
    x, out = small_integers((8, length), dtype), torch.zeros(length, dtype=dtype, device=DEVICE)
    add_rows[(8,)](x.to(DEVICE), out, length, triton.next_power_of_2(length))
    assert torch.equal(out.cpu(), x.sum(0, dtype=dtype))
