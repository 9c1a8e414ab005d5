"""Sorts each row of a float32 matrix without NaNs, or finds its k largest values and where they are."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Values are only moved.
TOLERANCE = 0.0


@triton.jit
def sort_kernel(source, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, column < columns, other=float("inf"))
    tl.store(out + index, tl.sort(row), column < columns)


@triton.jit
def flip_negatives(bits):
    """Turns a float's bits into a signed integer of the same order, and back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def top_k_kernel(source, values, indices, columns, k, BLOCK_K: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    row = tl.load(source + tl.program_id(0) * columns + column, column < columns, other=-float("inf"))
    # The column rides below the value, reversed so that the first of equal values wins.
    keys = (flip_negatives(row.to(tl.int32, bitcast=True)).to(tl.int64) << 32) | (BLOCK - 1 - column)
    best = tl.topk(keys, BLOCK_K)
    rank = tl.arange(0, BLOCK_K)
    index = tl.program_id(0) * k + rank
    tl.store(values + index, flip_negatives((best >> 32).to(tl.int32)).to(tl.float32, bitcast=True), rank < k)
    tl.store(indices + index, BLOCK - 1 - best.to(tl.int32), rank < k)


def sort(source: torch.Tensor) -> torch.Tensor:
    rows, columns = source.shape
    out = torch.empty_like(source)
    sort_kernel[(rows,)](source, out, columns, BLOCK=triton.next_power_of_2(columns), num_warps=2)
    return out


def top_k(source: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The values, largest first, and their columns. Zero counts as larger than minus zero."""
    rows, columns = source.shape
    if not 0 < k <= columns:
        raise ValueError(f"k must be from 1 to {columns}, not {k}")
    values = torch.empty(rows, k, device=source.device)
    indices = torch.empty_like(values, dtype=torch.int32)
    block_k, block = (max(2, triton.next_power_of_2(size)) for size in (k, columns))
    top_k_kernel[(rows,)](source, values, indices, columns, k, BLOCK_K=block_k, BLOCK=block, num_warps=2)
    return values, indices


def sort_reference(source: torch.Tensor) -> torch.Tensor:
    return source.cpu().double().sort().values


def top_k_reference(source: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = source.cpu().double().sort(descending=True, stable=True)
    return values[:, :k], indices[:, :k]


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(37, 201, device="cuda")
    verify("sort", sort(x), sort_reference(x), TOLERANCE)
    for name, result, expected in zip(("values", "indices"), top_k(x, 6), top_k_reference(x, 6), strict=True):
        verify(f"top-k {name}", result, expected, TOLERANCE)
