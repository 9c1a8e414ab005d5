"""Microscaled matrix product `a @ b.T` in Gluon for gfx1250: MXFP4 or MXFP8 times MXFP4.

Tensor DMA brings the next tiles and their preshuffled scales into LDS while scaled WMMA works on the current ones.
It also fills what lies beyond the edges with zeros, and clips the result, so the kernel has no masks.
"""

import numpy as np
import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import AMDWMMALayout
from triton.experimental.gluon.language.amd.gfx1250 import get_wmma_scale_layout, tdm, wmma_scaled

from emu.fp_formats import pack, preshuffle_scales, quantize_mx
from kernels.mx_matmul import FORMATS, Operand, random_matrix, reference
from kernels.verify import verify

# Half a unit in the last place of the float16 output.
TOLERANCE = 2.0**-11

# Scales are shuffled within tiles of 128 rows by 4 scales, and a scale covers 32 values.
BLOCK = gl.constexpr(128)
BLOCK_K = gl.constexpr(128)
SCALE_BYTES = gl.constexpr(512)
UNSWIZZLED = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


@gluon.jit
def open_matrix(codes, scales, rows, K, PER_BYTE: gl.constexpr):
    """Descriptors and double buffers, for the values and for the scales."""
    WIDTH: gl.constexpr = BLOCK_K // PER_BYTE
    PADDED: gl.constexpr = gl.PaddedSharedLayout.with_identity_for([[WIDTH, 16]], [BLOCK, WIDTH], [1, 0])
    row_bytes, band_bytes = K // PER_BYTE, gl.cdiv(K, BLOCK_K) * SCALE_BYTES
    bands = gl.cdiv(rows, BLOCK)
    return (
        tdm.make_tensor_descriptor(codes, (rows, row_bytes), (row_bytes, 1), (BLOCK, WIDTH), PADDED),
        gl.allocate_shared_memory(gl.uint8, [2, BLOCK, WIDTH], PADDED),
        tdm.make_tensor_descriptor(scales, (bands, band_bytes), (band_bytes, 1), (1, SCALE_BYTES), UNSWIZZLED),
        gl.allocate_shared_memory(gl.uint8, [2, 1, SCALE_BYTES], UNSWIZZLED),
    )


@gluon.jit
def start_loads(matrix, band, step):
    codes, code_buffers, scales, scale_buffers = matrix
    tdm.async_load(codes, [band * BLOCK, step * code_buffers.shape[2]], code_buffers.index(step % 2))
    tdm.async_load(scales, [band, step * SCALE_BYTES], scale_buffers.index(step % 2))


@gluon.jit
def load_scales(buffer, OPERAND: gl.constexpr):
    # Stored as [row within 32, group of 32 rows, scale].
    plain = buffer.reshape([32, 4, 4]).permute([1, 0, 2]).reshape([BLOCK, 4])
    return plain.load(get_wmma_scale_layout(OPERAND, [BLOCK, 4]))


@gluon.jit
def gluon_mx_matmul_kernel(
    a, a_scales, b, b_scales, out, M, N, K, A_FORMAT: gl.constexpr, WHOLE: gl.constexpr, PACKED: gl.constexpr
):
    A: gl.constexpr = gl.DotOperandLayout(0, PACKED if A_FORMAT == "e2m1" else WHOLE, 16)
    B: gl.constexpr = gl.DotOperandLayout(1, PACKED, 16)
    left = open_matrix(a, a_scales, M, K, 2 if A_FORMAT == "e2m1" else 1)
    right = open_matrix(b, b_scales, N, K, 2)
    start_loads(left, gl.program_id(0), 0)
    start_loads(right, gl.program_id(1), 0)
    total = gl.zeros([BLOCK, BLOCK], gl.float32, WHOLE)
    for step in range(gl.cdiv(K, BLOCK_K)):
        # The loads after the last tile are all out of range, which keeps the number in flight constant.
        start_loads(left, gl.program_id(0), step + 1)
        start_loads(right, gl.program_id(1), step + 1)
        tdm.async_wait(4)
        a_tile, a_scale = left[1].index(step % 2).load(A), load_scales(left[3].index(step % 2), A)
        b_tile, b_scale = right[1].index(step % 2).permute([1, 0]).load(B), load_scales(right[3].index(step % 2), B)
        total = wmma_scaled(a_tile, a_scale, A_FORMAT, b_tile, b_scale, "e2m1", total)
    tdm.async_wait(0)
    result = gl.allocate_shared_memory(gl.float16, [BLOCK, BLOCK], UNSWIZZLED, total.to(gl.float16))
    destination = tdm.make_tensor_descriptor(out, (M, N), (N, 1), (BLOCK, BLOCK), UNSWIZZLED)
    tdm.async_store(destination, [gl.program_id(0) * BLOCK, gl.program_id(1) * BLOCK], result)
    tdm.async_wait(0)


def prepare(x: torch.Tensor, fmt: str) -> Operand:
    """Quantises a matrix whose rows are a multiple of 32 long, and puts it on the GPU."""
    codes, scales = quantize_mx(x, FORMATS[fmt])
    padded = np.pad(scales, [(0, -scales.shape[0] % 128), (0, -scales.shape[1] % 4)])
    arrays = pack(codes, FORMATS[fmt]), preshuffle_scales(padded, "gfx1250")
    return Operand(*(torch.from_numpy(array).cuda() for array in arrays), fmt, 16)


def gluon_mx_matmul(a: Operand, b: Operand) -> torch.Tensor:
    arch = triton.runtime.driver.active.get_current_target().arch
    if arch != "gfx1250" or b.format != "e2m1":
        raise ValueError(f"this kernel is for gfx1250 and an e2m1 b, not for {arch} and {b.format}")
    m, n, k = len(a.codes), len(b.codes), 2 * b.codes.shape[1]
    out = torch.empty(m, n, dtype=torch.float16, device=a.codes.device)
    # An instruction's K counts bytes, so FP4 operands have a layout of their own.
    layouts = [AMDWMMALayout(3, True, warp_bases=[[0, 1], [1, 0]], instr_shape=[16, 16, size]) for size in (128, 64)]
    grid = (triton.cdiv(m, BLOCK.value), triton.cdiv(n, BLOCK.value))
    gluon_mx_matmul_kernel[grid](a.codes, a.scales, b.codes, b.scales, out, m, n, k, a.format, *layouts, num_warps=4)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = random_matrix(150, 352), random_matrix(136, 352)
    for fmt in FORMATS:
        result = gluon_mx_matmul(prepare(x, fmt), prepare(y, "e2m1"))
        verify(f"Gluon {fmt} x e2m1 matmul", result, reference(x, fmt, y), TOLERANCE)
