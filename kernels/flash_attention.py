"""Causal flash attention, forward pass, on float16 tensors of shape (heads, length, width)."""

import math

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# The weights and the output are each rounded to float16.
TOLERANCE = 2.0**-10


@triton.jit
def attention_kernel(queries, keys, values, out, length, scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel = tl.arange(0, WIDTH)
    query = tl.load(queries + head + row[:, None] * WIDTH + channel[None, :], row[:, None] < length, other=0.0)
    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    mass = tl.zeros([BLOCK], tl.float32)
    total = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        position = start + tl.arange(0, BLOCK)
        index = head + position[:, None] * WIDTH + channel[None, :]
        key = tl.load(keys + index, position[:, None] < length, other=0.0)
        value = tl.load(values + index, position[:, None] < length, other=0.0)
        scores = tl.dot(query, tl.trans(key)) * scale
        scores = tl.where(position[None, :] <= row[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(value.dtype), value, total * decay[:, None])
        peak = new_peak
    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + head + row[:, None] * WIDTH + channel[None, :], result, row[:, None] < length)


def flash_attention(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    heads, length, width = queries.shape
    out = torch.empty_like(queries)
    scale = math.log2(math.e) / math.sqrt(width)
    grid = (triton.cdiv(length, 64), heads)
    attention_kernel[grid](queries, keys, values, out, length, scale, WIDTH=width, BLOCK=64)
    return out


def reference(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    _, length, width = queries.shape
    scores = queries.cpu().double() @ keys.cpu().double().mT / math.sqrt(width)
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    return torch.softmax(scores.masked_fill(future, -math.inf), dim=-1) @ values.cpu().double()


if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 203, 64, dtype=torch.float16, device="cuda")
    verify("flash attention", flash_attention(q, k, v), reference(q, k, v), TOLERANCE)
