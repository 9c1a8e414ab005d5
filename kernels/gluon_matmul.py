"""Float16 matrix product `a @ b.T` in Gluon: MFMA on one pair of tiles while the next is copied straight to LDS."""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import AMDMFMALayout
from triton.experimental.gluon.language.amd.cdna3 import mfma
from triton.experimental.gluon.language.amd.cdna4 import async_copy

from kernels.verify import verify

# Half a unit in the last place of the output type, which dwarfs the accumulator's error.
TOLERANCE = 2.0**-11

BLOCK = gl.constexpr(64)
BLOCK_K = gl.constexpr(32)

# How a tile is copied, and multiplied. A lane copies 16 bytes at a time on gfx950 and 4 on gfx942, and a wave's
# lanes must fill a contiguous stretch of LDS.
LAYOUTS = {
    "gfx942": (gl.BlockedLayout([1, 2], [4, 16], [4, 1], [1, 0]), AMDMFMALayout(3, [16, 16, 16], True, [2, 2])),
    "gfx950": (gl.BlockedLayout([1, 8], [16, 4], [4, 1], [1, 0]), AMDMFMALayout(4, [16, 16, 32], True, [2, 2])),
}


@gluon.jit
def start_copy(buffer, matrix, first_row, rows, step, K, COPY: gl.constexpr):
    row = first_row + gl.arange(0, BLOCK, gl.SliceLayout(1, COPY))[:, None]
    k = step * BLOCK_K + gl.arange(0, BLOCK_K, gl.SliceLayout(0, COPY))[None, :]
    async_copy.buffer_load_to_shared(buffer, matrix, row * K + k, (row < rows) & (k < K), other=0.0)


@gluon.jit
def gluon_matmul_kernel(a, b, out, M, N, K, COPY: gl.constexpr, MATRIX: gl.constexpr):
    SHARED: gl.constexpr = gl.SwizzledSharedLayout(8, 2, 4, [1, 0])
    a_buffers = gl.allocate_shared_memory(gl.float16, [2, BLOCK, BLOCK_K], SHARED)
    b_buffers = gl.allocate_shared_memory(gl.float16, [2, BLOCK, BLOCK_K], SHARED)
    first_row, first_column = gl.program_id(0) * BLOCK, gl.program_id(1) * BLOCK
    start_copy(a_buffers.index(0), a, first_row, M, 0, K, COPY)
    start_copy(b_buffers.index(0), b, first_column, N, 0, K, COPY)
    async_copy.commit_group()
    total = gl.zeros([BLOCK, BLOCK], gl.float32, MATRIX)
    for step in range(gl.cdiv(K, BLOCK_K)):
        # The copy after the last tile is all masked, which keeps the number of groups in flight constant.
        start_copy(a_buffers.index((step + 1) % 2), a, first_row, M, step + 1, K, COPY)
        start_copy(b_buffers.index((step + 1) % 2), b, first_column, N, step + 1, K, COPY)
        async_copy.commit_group()
        async_copy.wait_group(1)
        a_tile = a_buffers.index(step % 2).load(gl.DotOperandLayout(0, MATRIX, 8))
        b_tile = b_buffers.index(step % 2).permute([1, 0]).load(gl.DotOperandLayout(1, MATRIX, 8))
        total = mfma(a_tile, b_tile, total)
    async_copy.wait_group(0)
    row = first_row + gl.arange(0, BLOCK, gl.SliceLayout(1, MATRIX))[:, None]
    column = first_column + gl.arange(0, BLOCK, gl.SliceLayout(0, MATRIX))[None, :]
    gl.store(out + row * N + column, total.to(gl.float16), (row < M) & (column < N))


def gluon_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[0]
    arch = triton.runtime.driver.active.get_current_target().arch
    if arch not in LAYOUTS:
        raise ValueError(f"this kernel is for {' and '.join(LAYOUTS)}, not {arch}")
    if k % 16:
        raise ValueError(f"K must be a multiple of 16, so that Triton can prove the copies aligned; not {k}")
    out = torch.empty(m, n, dtype=a.dtype, device=a.device)
    grid = (triton.cdiv(m, BLOCK.value), triton.cdiv(n, BLOCK.value))
    gluon_matmul_kernel[grid](a, b, out, m, n, k, *LAYOUTS[arch], num_warps=4)
    return out


def reference(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a.cpu().double() @ b.cpu().double().T


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(130, 208, dtype=torch.float16, device="cuda")
    y = torch.randn(75, 208, dtype=torch.float16, device="cuda")
    verify("Gluon matmul", gluon_matmul(x, y), reference(x, y), TOLERANCE)
