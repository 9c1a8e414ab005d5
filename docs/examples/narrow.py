import torch
import triton
import triton.language as tl


@triton.jit
def narrow(x, quarter, half):
    i = tl.arange(0, 64)
    tl.store(quarter + i, tl.load(x + i).to(tl.float8e5b16))
    tl.store(half + i, tl.load(x + i).to(tl.float16))


x = torch.ones(64, device="cuda")
x[5] = 1e6
narrow[(1,)](x, torch.empty_like(x, dtype=torch.float8_e5m2fnuz), torch.empty_like(x, dtype=torch.float16))
