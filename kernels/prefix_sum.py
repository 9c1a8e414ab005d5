"""Inclusive prefix sum along each row."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Partial sums of 1024 normal values reach about 2^7, where float32 steps by 2^-16.
TOLERANCE = 2.0**-13


@triton.jit
def prefix_sum_kernel(source, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, column < columns, other=0.0)
    tl.store(out + index, tl.cumsum(row, 0), column < columns)


def prefix_sum(source: torch.Tensor) -> torch.Tensor:
    rows, columns = source.shape
    out = torch.empty_like(source)
    prefix_sum_kernel[(rows,)](source, out, columns, BLOCK=triton.next_power_of_2(columns))
    return out


def reference(source: torch.Tensor) -> torch.Tensor:
    return source.cpu().double().cumsum(1)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(37, 781, device="cuda")
    verify("prefix sum", prefix_sum(x), reference(x), TOLERANCE)
