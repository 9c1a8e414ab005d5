import torch
import triton
import triton.language as tl


@triton.jit
def reverse(x, scratch, out):
    i = tl.arange(0, 512)
    tl.store(scratch + i, tl.load(x + i) * 2)
    tl.store(out + i, tl.load(scratch + (511 - i)))


x = torch.arange(1.0, 513.0, device="cuda")
reverse[(1,)](x, torch.zeros_like(x), torch.empty_like(x), num_warps=8)
