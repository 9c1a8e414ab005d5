"""Causal flash attention, backward pass, on float16 tensors of shape (heads, length, width)."""

import math

import torch
import triton
import triton.language as tl

from kernels.flash_attention import flash_attention
from kernels.verify import verify

# Four roundings to float16: the forward pass's weights and output, then the scores' gradient and the result.
TOLERANCE = 4 * 2.0**-11

LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def load_rows(tensor, row, length, WIDTH: tl.constexpr):
    index = (tl.program_id(1) * length + row[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]
    return tl.load(tensor + index, row[:, None] < length, other=0.0)


@triton.jit
def store_rows(tensor, row, length, tile):
    index = (tl.program_id(1) * length + row[:, None]) * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(tensor + index, tile.to(tensor.dtype.element_ty), row[:, None] < length)


@triton.jit
def query_gradient_kernel(
    queries, keys, values, out, d_out, d_queries, log_sums, means, length, scale,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    query = load_rows(queries, row, length, WIDTH)
    upstream = load_rows(d_out, row, length, WIDTH)
    # The weighted mean of the weights' gradients, which softmax's derivative subtracts from each.
    mean = tl.sum(upstream.to(tl.float32) * load_rows(out, row, length, WIDTH).to(tl.float32), 1)
    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    mass = tl.zeros([BLOCK], tl.float32)
    total = tl.zeros([BLOCK, WIDTH], tl.float32)
    # The gradient is linear in the weights, so it can be normalised on the way as the forward pass is.
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        position = start + tl.arange(0, BLOCK)
        key = load_rows(keys, position, length, WIDTH)
        value = load_rows(values, position, length, WIDTH)
        scores = tl.dot(query, tl.trans(key)) * (scale * LOG2_E)
        scores = tl.where(position[None, :] <= row[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        mass = mass * decay + tl.sum(weights, 1)
        d_scores = weights * (tl.dot(upstream, tl.trans(value)) - mean[:, None])
        total = tl.dot(d_scores.to(key.dtype), key, total * decay[:, None])
        peak = new_peak
    store_rows(d_queries, row, length, total * (scale / mass)[:, None])
    tl.store(log_sums + tl.program_id(1) * length + row, peak + tl.log2(mass), row < length)
    tl.store(means + tl.program_id(1) * length + row, mean, row < length)


@triton.jit
def key_value_gradient_kernel(
    queries, keys, values, d_out, d_keys, d_values, log_sums, means, length, scale,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    position = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = load_rows(keys, position, length, WIDTH)
    value = load_rows(values, position, length, WIDTH)
    d_key = tl.zeros([BLOCK, WIDTH], tl.float32)
    d_value = tl.zeros([BLOCK, WIDTH], tl.float32)
    for start in range(tl.program_id(0) * BLOCK, length, BLOCK):
        row = start + tl.arange(0, BLOCK)
        query = load_rows(queries, row, length, WIDTH)
        # Rows past the end have no upstream gradient, so they add nothing.
        upstream = load_rows(d_out, row, length, WIDTH)
        log_sum = tl.load(log_sums + tl.program_id(1) * length + row, row < length, other=0.0)
        mean = tl.load(means + tl.program_id(1) * length + row, row < length, other=0.0)
        scores = tl.dot(key, tl.trans(query)) * (scale * LOG2_E)
        weights = tl.where(position[:, None] <= row[None, :], tl.exp2(scores - log_sum[None, :]), 0.0)
        d_scores = weights * (tl.dot(value, tl.trans(upstream)) - mean[None, :])
        d_value = tl.dot(weights.to(upstream.dtype), upstream, d_value)
        d_key = tl.dot(d_scores.to(query.dtype), query, d_key)
    store_rows(d_keys, position, length, d_key * scale)
    store_rows(d_values, position, length, d_value)


def flash_attention_backward(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, out: torch.Tensor, d_out: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """The gradients of the queries, keys and values, from the forward pass's output and its gradient."""
    heads, length, width = queries.shape
    d_queries, d_keys, d_values = (torch.empty_like(queries) for _ in range(3))
    log_sums, means = (torch.empty(heads, length, device=queries.device) for _ in range(2))
    grid = (triton.cdiv(length, 32), heads)
    shared = log_sums, means, length, 1 / math.sqrt(width), width, 32
    query_gradient_kernel[grid](queries, keys, values, out, d_out, d_queries, *shared, num_warps=2)
    key_value_gradient_kernel[grid](queries, keys, values, d_out, d_keys, d_values, *shared, num_warps=2)
    return d_queries, d_keys, d_values


def reference(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, d_out: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    inputs = [tensor.cpu().double().requires_grad_() for tensor in (queries, keys, values)]
    out = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
    return torch.autograd.grad(out, inputs, d_out.cpu().double())


if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v, d = torch.randn(4, 2, 103, 32, dtype=torch.float16, device="cuda")
    results = flash_attention_backward(q, k, v, flash_attention(q, k, v), d)
    for name, result, expected in zip(("queries", "keys", "values"), results, reference(q, k, v, d), strict=True):
        verify(f"gradient of the {name}", result, expected, TOLERANCE)
