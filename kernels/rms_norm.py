"""Root-mean-square normalisation of each row, with a weight per column."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

TOLERANCE = 2.0**-20
EPSILON = 1e-6


@triton.jit
def rms_norm_kernel(source, weight, out, columns, epsilon, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside = column < columns
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, inside, other=0.0)
    scale = tl.rsqrt(tl.sum(row * row, 0) / columns + epsilon)
    tl.store(out + index, row * scale * tl.load(weight + column, inside), inside)


def rms_norm(source: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows, columns = source.shape
    out = torch.empty_like(source)
    rms_norm_kernel[(rows,)](source, weight, out, columns, EPSILON, BLOCK=triton.next_power_of_2(columns))
    return out


def reference(source: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    rows = source.cpu().double()
    return rows / (rows.square().mean(1, keepdim=True) + EPSILON).sqrt() * weight.cpu().double()


if __name__ == "__main__":
    torch.manual_seed(0)
    x, w = torch.randn(37, 781, device="cuda"), torch.randn(781, device="cuda")
    verify("RMSNorm", rms_norm(x, w), reference(x, w), TOLERANCE)
