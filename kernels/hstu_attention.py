"""Causal HSTU attention, which weights values by the SiLU of the scores, over jagged sequences.

The float16 tensors have shape (tokens, heads, width). Sequence i is the tokens from offsets[i] to offsets[i + 1].
"""

import math
from itertools import pairwise

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# The weights and the output are each rounded to float16.
TOLERANCE = 2.0**-10


@triton.jit
def hstu_kernel(queries, keys, values, out, offsets, longest, scale, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    first = tl.load(offsets + tl.program_id(1))
    length = tl.load(offsets + tl.program_id(1) + 1) - first
    if tl.program_id(0) * BLOCK >= length:
        return
    stride = tl.num_programs(2) * WIDTH
    channel = first * stride + tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)[None, :]
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    query = tl.load(queries + row * stride + channel, row < length, other=0.0)
    total = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        position = start + tl.arange(0, BLOCK)
        index = position[:, None] * stride + channel
        key = tl.load(keys + index, position[:, None] < length, other=0.0)
        value = tl.load(values + index, position[:, None] < length, other=0.0)
        scores = tl.dot(query, tl.trans(key)) * scale
        weights = tl.where(position[None, :] <= row, scores * tl.sigmoid(scores), 0.0)
        total = tl.dot(weights.to(value.dtype), value, total)
    # Dividing last keeps the weights clear of float16's subnormals.
    tl.store(out + row * stride + channel, (total / longest).to(out.dtype.element_ty), row < length)


def hstu_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, offsets: torch.Tensor, longest: int
) -> torch.Tensor:
    """`longest` bounds the sequences' lengths, and takes the place of softmax's denominator."""
    _, heads, width = queries.shape
    out = torch.empty_like(queries)
    grid = (triton.cdiv(longest, 32), len(offsets) - 1, heads)
    hstu_kernel[grid](queries, keys, values, out, offsets, longest, 1 / math.sqrt(width), WIDTH=width, BLOCK=32)
    return out


def reference(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, offsets: torch.Tensor, longest: int
) -> torch.Tensor:
    sequences = []
    for first, end in pairwise(offsets.tolist()):
        q, k, v = (tensor[first:end].cpu().double().transpose(0, 1) for tensor in (queries, keys, values))
        weights = torch.nn.functional.silu(q @ k.mT / math.sqrt(q.shape[-1])).tril() / longest
        sequences.append((weights @ v).transpose(0, 1))
    return torch.cat(sequences)


if __name__ == "__main__":
    torch.manual_seed(0)
    bounds = torch.tensor([0, 70, 70, 71, 103, 140], device="cuda")
    inputs = (*torch.randn(3, 140, 2, 32, dtype=torch.float16, device="cuda"), bounds, 70)
    verify("HSTU attention", hstu_attention(*inputs), reference(*inputs), TOLERANCE)
