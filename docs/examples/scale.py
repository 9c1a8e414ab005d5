import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, out, n):
    i = 256 * tl.program_id(0) + tl.arange(0, 256)
    tl.store(out + i, 2 * tl.load(x + i), mask=i < n)


x = torch.ones(1000, device="cuda")
scale[(4,)](x, torch.empty_like(x), 1000)
