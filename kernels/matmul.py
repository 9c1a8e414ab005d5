"""Tiled float16 and bfloat16 matrix product with a float32 accumulator."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Half a unit in the last place of the output type, which dwarfs the accumulator's error.
TOLERANCE = {torch.float16: 2.0**-11, torch.bfloat16: 2.0**-8}


@triton.jit
def matmul_kernel(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        a_tile = tl.load(a + row * K + k[None, :], (row < M) & (k[None, :] < K), other=0.0)
        b_tile = tl.load(b + k[:, None] * N + column, (k[:, None] < K) & (column < N), other=0.0)
        total = tl.dot(a_tile, b_tile, total)
    tl.store(out + row * N + column, total.to(out.dtype.element_ty), (row < M) & (column < N))


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(m, 64), triton.cdiv(n, 64))
    matmul_kernel[grid](a, b, out, m, n, k, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32)
    return out


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.cpu().double() @ b.cpu().double()


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"device: {torch.cuda.get_device_name()}")
    for dtype, tolerance in TOLERANCE.items():
        x = torch.randn(300, 200, dtype=dtype, device="cuda")
        y = torch.randn(200, 500, dtype=dtype, device="cuda")
        verify(f"{dtype} matmul", matmul(x, y), reference(x, y), tolerance)
