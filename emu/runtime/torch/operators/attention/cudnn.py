"""The operators of cuDNN's attention, which is the first choice on NVIDIA's targets."""

from typing import Any

import torch
from torch import Tensor

from emu.errors import UnsupportedError
from emu.runtime.torch.operators.attention import sequences
from emu.runtime.torch.operators.attention.arithmetic import CAUSAL, EVERY_KEY, Attention, draw_seed, dropout_from
from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.hardware import is_nvidia
from emu.runtime.torch.operators.registry import Function, kernel


def _require_valid(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not is_nvidia():
        raise RuntimeError("PyTorch was not compiled with cuDNN Flash Attention enabled!")
    sequences.require_matching(query, key, value, HALVES)
    sequences.require_batches(*(part.transpose(1, 2) for part in (query, key, value)))
    if query.size(1) % key.size(1) or query.size(1) % value.size(1):
        raise RuntimeError("Number of heads in key/value must divide number of heads in query")


def _laid_out_as(query: Tensor, result: Tensor) -> Tensor:
    if result.shape == query.shape:
        return torch.empty_like(query).copy_(result)
    order = sorted(range(4), key=query.stride, reverse=True)
    return torch.empty_permuted(result.shape, order, dtype=query.dtype).copy_(result)


@kernel("_scaled_dot_product_cudnn_attention.default")
def _forward(
    _: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    _require_valid(query, key, value)
    if return_debug_mask:
        raise UnsupportedError("cuDNN attention with return_debug_mask is unsupported")
    seed = draw_seed(dropout_p)
    attention = Attention(
        query, key, value, scale, CAUSAL if is_causal else EVERY_KEY, dropout_from(dropout_p, seed), bias
    )
    result, logsumexp = attention.forward(empty_row=0)
    logsumexp = logsumexp.unsqueeze(-1).clone(memory_format=torch.contiguous_format)
    lengths = (None, None, query.size(2), key.size(2))
    return _laid_out_as(query, result), logsumexp, *lengths, seed, torch.zeros_like(seed), None


@kernel("_scaled_dot_product_cudnn_attention_backward.default")
def _backward(
    _: Function,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    seed: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    _require_valid(query, key, value)
    if query_starts is not None:
        raise UnsupportedError("cuDNN attention with cum_seq_q is unsupported")
    attention = Attention(
        query, key, value, scale, CAUSAL if is_causal else EVERY_KEY, dropout_from(dropout_p, seed), bias
    )
    grads = tuple(map(torch.empty_like, (query, key, value)))
    sequences.store(grads, attention.backward(grad, result, logsumexp.reshape(query.shape[:3])))
    return grads
