"""RMSNorm of each row, quantised to FP8 E4M3 with a scale that stretches the row over the type's range."""

import torch
import triton
import triton.language as tl

from kernels import rms_norm
from kernels.fp8_matmul import fp8_types
from kernels.verify import verify

# Half a unit in the last place of E4M3, which dwarfs the error of float32.
TOLERANCE = 2.0**-4
# A scale is one float32 result of RMSNorm, times a constant.
SCALE_TOLERANCE = rms_norm.TOLERANCE
SMALLEST_PEAK = 1e-12  # lets a row of zeros be divided by its scale


@triton.jit
def rms_norm_quantized_kernel(
    source, weight, out, scales, columns, epsilon, smallest_peak, LIMIT: tl.constexpr, BLOCK: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, inside, other=0.0).to(tl.float32)
    row *= tl.rsqrt(tl.sum(row * row, 0) / columns + epsilon) * tl.load(weight + column, inside, other=0.0)
    scale = tl.maximum(tl.max(tl.abs(row), 0), smallest_peak) / LIMIT
    tl.store(out + index, (row / scale).to(out.dtype.element_ty), inside)
    tl.store(scales + tl.program_id(0), scale)


def rms_norm_quantized(source: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The FP8 rows, and the float32 scale to multiply each by."""
    rows, columns = source.shape
    out = torch.empty_like(source, dtype=fp8_types()[0])
    scales = torch.empty(rows, device=source.device)
    limit, block = torch.finfo(out.dtype).max, triton.next_power_of_2(columns)
    rms_norm_quantized_kernel[(rows,)](
        source, weight, out, scales, columns, rms_norm.EPSILON, SMALLEST_PEAK, LIMIT=limit, BLOCK=block
    )
    return out, scales


def reference(source: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Scaled, but not rounded."""
    rows = rms_norm.reference(source, weight)
    scales = rows.abs().amax(1).clamp(min=SMALLEST_PEAK) / torch.finfo(fp8_types()[0]).max
    return rows / scales[:, None], scales


if __name__ == "__main__":
    torch.manual_seed(0)
    x, w = torch.randn(37, 781, dtype=torch.float16, device="cuda"), torch.randn(781, device="cuda")
    (values, factors), (expected_values, expected_factors) = rms_norm_quantized(x, w), reference(x, w)
    verify("quantised RMSNorm", values, expected_values, TOLERANCE)
    verify("ratio of scales", factors / expected_factors.cuda(), torch.ones(37), SCALE_TOLERANCE)
