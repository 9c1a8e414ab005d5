"""Softmax of each row, one program per row."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

TOLERANCE = 2.0**-21


@triton.jit
def softmax_kernel(source, out, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    index = tl.program_id(0) * columns + column
    row = tl.load(source + index, column < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + index, weights / tl.sum(weights, 0), column < columns)


def softmax(source: torch.Tensor) -> torch.Tensor:
    rows, columns = source.shape
    out = torch.empty_like(source)
    softmax_kernel[(rows,)](source, out, columns, BLOCK=triton.next_power_of_2(columns))
    return out


def reference(source: torch.Tensor) -> torch.Tensor:
    return torch.softmax(source.cpu().double(), dim=1)


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(37, 781, device="cuda")
    verify("softmax", softmax(x), reference(x), TOLERANCE)
