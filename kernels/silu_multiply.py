"""SiLU of the first half of each row times the second half, divided by a scale and saturated to FP8 E4M3."""

import torch
import triton
import triton.language as tl

from kernels.fp8_matmul import fp8_types
from kernels.verify import verify

# Half a unit in the last place of E4M3, which dwarfs the error of float32.
TOLERANCE = 2.0**-4


@triton.jit
def silu_multiply_kernel(source, out, columns, scale, LIMIT: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = column < columns
    gate = tl.load(source + 2 * row * columns + column, inside).to(tl.float32)
    up = tl.load(source + (2 * row + 1) * columns + column, inside).to(tl.float32)
    result = tl.clamp(gate * tl.sigmoid(gate) * up / scale, -LIMIT, LIMIT)
    tl.store(out + row * columns + column, result.to(out.dtype.element_ty), inside)


def silu_multiply(source: torch.Tensor, scale: float) -> torch.Tensor:
    rows, columns = source.shape[0], source.shape[1] // 2
    out = torch.empty(rows, columns, dtype=fp8_types()[0], device=source.device)
    grid = (rows, triton.cdiv(columns, 256))
    silu_multiply_kernel[grid](source, out, columns, scale, LIMIT=torch.finfo(out.dtype).max, BLOCK=256, num_warps=1)
    return out


def reference(source: torch.Tensor, scale: float) -> torch.Tensor:
    """Saturated, but not rounded."""
    gate, up = source.cpu().double().chunk(2, 1)
    limit = torch.finfo(fp8_types()[0]).max
    return (torch.nn.functional.silu(gate) * up / scale).clamp(-limit, limit)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(37, 2 * 781, dtype=torch.bfloat16, device="cuda")
    verify("SiLU-multiply", silu_multiply(x, 0.01), reference(x, 0.01), TOLERANCE)
