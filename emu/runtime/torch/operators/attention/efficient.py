"""Memory-efficient attention's operators."""

import math
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from emu.errors import UnsupportedError
from emu.runtime.torch.operators.attention import sequences
from emu.runtime.torch.operators.attention.arithmetic import EVERY_KEY, Attention, Band, draw_seed, dropout_from
from emu.runtime.torch.operators.attention.choice import EFFICIENT_TYPES
from emu.runtime.torch.operators.attention.sequences import WHOLE, Sequence, heads_first, parts_of
from emu.runtime.torch.operators.conventions import rounded_up
from emu.runtime.torch.operators.hardware import is_nvidia
from emu.runtime.torch.operators.registry import Function, kernel

_LOGSUMEXP_ALIGNMENT, _BIAS_ALIGNMENT = 32, 16


class _Mask(IntEnum):
    NONE = 0
    CAUSAL_FROM_TOP_LEFT = 1
    CAUSAL_FROM_BOTTOM_RIGHT = 2


def _band(query: Tensor, key: Tensor, mask_type: int, window: int | None) -> Band:
    if _Mask(mask_type) == _Mask.NONE:
        if window:
            raise RuntimeError("a window_size needs a causal custom_mask_type")
        return EVERY_KEY
    diagonal = key.size(2) - query.size(2) if mask_type == _Mask.CAUSAL_FROM_BOTTOM_RIGHT else 0
    return Band(diagonal - window + 1 if window else None, diagonal)


def _batch(
    inputs: tuple[Tensor, Tensor, Tensor],
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    keys_used: Tensor | None = None,
) -> list[tuple[slice, Sequence]]:
    """Checks the inputs, and gives each sequence with its place in the logsumexp."""
    query, key, value = inputs
    sequences.require_matching(*inputs, EFFICIENT_TYPES)
    sequences.require_batches(*inputs)
    if not query.size(2) == key.size(2) == value.size(2):
        raise RuntimeError("query, key and value must have the same number of heads")
    if is_nvidia() and any(part.size(3) * part.element_size() % 16 for part in (query, value)):
        raise RuntimeError("cutlassF: no kernel found to launch!")
    if bias is not None and bias.dtype != query.dtype:
        raise RuntimeError("invalid dtype for bias - should match query's dtype")
    if bias is not None and bias.shape != (*heads_first(query).shape[:3], key.size(1)):
        raise RuntimeError("attn_bias: wrong shape, which must be (batch, heads, queries, keys)")
    if query_starts is None and key_starts is None:
        if keys_used is not None:
            raise UnsupportedError("efficient attention with seqlen_k but no cu_seqlens_k is unsupported")
        return [(slice(None), WHOLE)]
    if query.size(0) != 1:
        raise RuntimeError("cu_seqlen only supports batch_size=1")
    if bias is not None:
        raise UnsupportedError("efficient attention with both cu_seqlens and a bias is unsupported")
    packed = sequences.packed(query_starts, key_starts, keys_used)
    return [(slice(index, index + 1), sequence) for index, sequence in enumerate(packed)]


@kernel("_efficient_attention_forward.default")
def _forward(
    _: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_q: int | None,
    max_k: int | None,
    dropout_p: float,
    mask_type: int,
    wants_logsumexp: bool = False,
    *,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:
    batch = _batch((query, key, value), bias, query_starts, key_starts, seqlen_k)
    if query_starts is None:
        max_q = query.size(1)
    if max_q is None:
        raise RuntimeError("max_seqlen_q must be given with cu_seqlens_q")
    seed = draw_seed(dropout_p)
    dropout = dropout_from(dropout_p, seed)
    result = query.new_zeros((*query.shape[:3], value.size(3)))
    count = query.size(0) if query_starts is None else len(batch)
    width = rounded_up(max_q, _LOGSUMEXP_ALIGNMENT) if wants_logsumexp else 0
    logsumexp = torch.full((count, query.size(2), width), math.inf, dtype=torch.float32)
    for place, sequence in batch:
        queries, keys, values = parts_of(sequence, query, key, value)
        band = _band(queries, keys, mask_type, window_size)
        attended, sums = Attention(queries, keys, values, scale, band, dropout, bias).forward(empty_row=0)
        heads_first(result, sequence.queries).copy_(attended)
        if wants_logsumexp:
            logsumexp[place, :, : queries.size(2)] = sums
    return result, logsumexp, seed, torch.zeros_like(seed), max_q, key.size(1) if max_k is None else max_k


@kernel("_efficient_attention_backward.default")
def _backward(
    _: Function,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_q: int,
    max_k: int,
    logsumexp: Tensor,
    dropout_p: float,
    seed: Tensor,
    offset: Tensor,
    mask_type: int,
    bias_requires_grad: bool,
    *,
    scale: float | None = None,
    num_splits_key: int | None = None,
    window_size: int | None = None,
    shared_storage_dqdkdv: bool = False,
) -> tuple[Any, ...]:
    batch = _batch((query, key, value), bias, query_starts, key_starts)
    if logsumexp.size(2) < max_q:
        raise RuntimeError("the backward pass needs the logsumexp: call the forward pass with compute_log_sumexp=True")
    dropout = dropout_from(dropout_p, seed)
    if not shared_storage_dqdkdv:
        grads = tuple(map(torch.zeros_like, (query, key, value)))
    elif query.shape == key.shape == value.shape:
        grads = query.new_zeros((*query.shape[:2], 3, *query.shape[2:])).unbind(2)
    else:
        raise RuntimeError("`shared_storage_dqdkdv` needs query, key and value of one shape")
    grad_bias = None
    if bias is not None and bias_requires_grad:
        grad_bias = bias.new_zeros((*bias.shape[:3], rounded_up(bias.size(3), _BIAS_ALIGNMENT)))[..., : bias.size(3)]
    for place, sequence in batch:
        queries, keys, values = parts_of(sequence, query, key, value)
        attention = Attention(queries, keys, values, scale, _band(queries, keys, mask_type, window_size), dropout, bias)
        outputs = heads_first(grad, sequence.queries), heads_first(result, sequence.queries)
        computed = attention.backward(*outputs, logsumexp[place, :, : queries.size(2)], grad_bias)
        sequences.store(parts_of(sequence, *grads), computed)
    return *grads, grad_bias


@kernel("_scaled_dot_product_efficient_attention.default")
def _forward_heads_first(
    on_cpu: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    inputs = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), bias, None, None, None, None
    result, logsumexp, seed, offset, *_ = _forward(on_cpu, *inputs, dropout_p, is_causal, wants_logsumexp, scale=scale)
    if not is_nvidia():
        logsumexp = logsumexp[..., : query.size(2)].clone(memory_format=torch.contiguous_format)
    return result.transpose(1, 2), logsumexp, seed, offset


@kernel("_scaled_dot_product_efficient_attention_backward.default")
def _backward_heads_first(
    on_cpu: Function,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    result: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    dropout_p: float,
    is_wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    # The gradients take the layout of these.
    query, key, value = (part.transpose(1, 2).contiguous() for part in (query, key, value))
    lengths = None, None, query.size(1), key.size(1)
    inputs = grad.transpose(1, 2), query, key, value, bias, result.transpose(1, 2), *lengths
    *grads, grad_bias = _backward(
        on_cpu, *inputs, logsumexp, dropout_p, seed, offset, is_causal, is_wanted[3], scale=scale
    )
    return *(each.transpose(1, 2) for each in grads), grad_bias
