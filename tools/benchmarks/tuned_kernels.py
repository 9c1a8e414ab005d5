"""Kernels with what real ones have and the examples lack: hints, and sums that many programs add to."""

import torch
import triton
import triton.language as tl


@triton.jit
def split_k_kernel(a, b, out, M, N, K, SPLITS: tl.constexpr, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr):
    tl.assume(K > 0)
    tl.assume(tl.program_id(0) >= 0)
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = tl.max_contiguous(tl.multiple_of(tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), BLOCK), BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(tl.program_id(2) * BLOCK_K, K, SPLITS * BLOCK_K):
        k = tl.multiple_of(start, BLOCK_K) + tl.arange(0, BLOCK_K)
        a_tile, b_tile = tl.load(a + row[:, None] * K + k[None, :]), tl.load(b + k[:, None] * N + column[None, :])
        total = tl.dot(a_tile, b_tile, total)
    if SPLITS == 1:
        tl.store(out + row[:, None] * N + column[None, :], total)
    else:
        tl.atomic_add(out + row[:, None] * N + column[None, :], total)


def matmul(a: torch.Tensor, b: torch.Tensor, splits: int = 1) -> torch.Tensor:
    """For sizes that are multiples of 64."""
    (m, k), n = a.shape, b.shape[1]
    out = torch.zeros(m, n, device=a.device)
    split_k_kernel[m // 64, n // 64, splits](a, b, out, m, n, k, splits, BLOCK=64, BLOCK_K=32)
    return out


@triton.jit
def gradients_kernel(x, weight, d_out, d_x, d_weight, ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Each program owns some rows of one gradient, and adds to the other at every turn of its loop."""
    row, inner = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, BLOCK)
    inputs = tl.load(x + row[:, None] * BLOCK + inner[None, :])
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        column = start + tl.arange(0, BLOCK)
        upstream = tl.load(d_out + row[:, None] * WIDTH + column[None, :])
        total = tl.dot(upstream, tl.load(weight + inner[None, :] * WIDTH + column[:, None]), total)
        tl.atomic_add(d_weight + inner[:, None] * WIDTH + column[None, :], tl.dot(tl.trans(inputs), upstream))
    tl.store(d_x + row[:, None] * BLOCK + inner[None, :], total)


def linear_backward(x: torch.Tensor, weight: torch.Tensor, d_out: torch.Tensor) -> torch.Tensor:
    """Both gradients of `x @ weight`, end to end, for an `x` of 64 columns."""
    d_x, d_weight = (torch.zeros(tensor.shape, device=x.device) for tensor in (x, weight))
    gradients_kernel[(len(x) // 64,)](x, weight, d_out, d_x, d_weight, *d_out.shape, BLOCK=64)
    return torch.cat([d_x.flatten(), d_weight.flatten()])
