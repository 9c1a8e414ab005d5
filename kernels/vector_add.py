"""Element-wise sum of two vectors."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

TOLERANCE = 2.0**-24


@triton.jit
def add_kernel(left, right, out, length, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length
    tl.store(out + index, tl.load(left + index, inside) + tl.load(right + index, inside), inside)


def vector_add(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(left)
    add_kernel[(triton.cdiv(left.numel(), 1024),)](left, right, out, left.numel(), BLOCK=1024)
    return out


def reference(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left.cpu().double() + right.cpu().double()


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = torch.randn(2, 100_003, device="cuda")
    verify("vector add", vector_add(x, y), reference(x, y), TOLERANCE)
