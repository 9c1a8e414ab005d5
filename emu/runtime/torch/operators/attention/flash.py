"""Flash attention's operators. Their causal mask and their window are aligned to the last query and the last key."""

import math
from typing import Any

import torch
from torch import Tensor

from emu.errors import UnsupportedError
from emu.runtime.torch.operators.attention import sequences
from emu.runtime.torch.operators.attention.arithmetic import Attention, Band, draw_seed, dropout_from
from emu.runtime.torch.operators.attention.choice import largest_flash_head
from emu.runtime.torch.operators.attention.sequences import WHOLE, Sequence, heads_first, parts_of
from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.hardware import is_nvidia
from emu.runtime.torch.operators.registry import Function, kernel


def _band(query: Tensor, key: Tensor, is_causal: bool, left: int | None, right: int | None) -> Band:
    diagonal = key.size(2) - query.size(2)
    right = 0 if is_causal else right
    first = None if left is None or left < 0 else diagonal - left
    return Band(first, None if right is None or right < 0 else diagonal + right)


def _require_valid(query: Tensor, key: Tensor, value: Tensor, is_packed: bool, is_paged: bool = False) -> None:
    if query.dtype not in HALVES:
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    sequences.require_matching(query, key, value, HALVES)
    if not is_packed:
        sequences.require_batches(query, key, value)
    elif query.dim() != 3 or key.dim() != (4 if is_paged else 3):
        raise RuntimeError("packed sequences must have shape (tokens, heads, head_size)")
    if key.shape != value.shape:
        raise RuntimeError("key and value must have the same shape")
    if query.size(-2) % key.size(-2):
        raise RuntimeError("Number of heads in key/value must divide number of heads in query")
    if query.size(-1) % 8 or query.size(-1) > largest_flash_head():
        raise RuntimeError(f"head_size must be a multiple of 8, and at most {largest_flash_head()}")


def _from_pages(cache: Tensor, pages: Tensor, keys: slice) -> Tensor:
    length = keys.stop - keys.start
    return heads_first(cache[pages[: math.ceil(length / cache.size(1))]].flatten(0, 1), slice(length))


def _random_state(seed: Tensor) -> tuple[Tensor, Tensor]:
    if is_nvidia():
        return torch.tensor([seed.item(), 0], dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    return seed, torch.zeros_like(seed)


@kernel("_flash_attention_forward.default")
def _forward(
    _: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> tuple[Tensor, ...]:
    if return_debug_mask or alibi_slopes is not None:
        raise UnsupportedError("flash attention with return_debug_mask or alibi_slopes is unsupported")
    is_packed = query_starts is not None or key_starts is not None
    if not is_packed and (seqused_k is not None or block_table is not None):
        raise UnsupportedError("flash attention with seqused_k or block_table, but no cum_seq_q, is unsupported")
    _require_valid(query, key, value, is_packed, block_table is not None)
    if block_table is not None and seqused_k is not None and key_starts is None:
        key_starts = query_starts  # the pages say where the keys start
    seed = draw_seed(dropout_p)
    dropout = dropout_from(dropout_p, seed)
    result = torch.zeros_like(query)
    logsumexp = torch.zeros(heads_first(query).shape[:3], dtype=torch.float32)
    for index, sequence in enumerate(sequences.packed(query_starts, key_starts, seqused_k) if is_packed else [WHOLE]):
        queries, keys, values = parts_of(sequence, query, key, value)
        if block_table is not None:
            keys, values = (_from_pages(cache, block_table[index], sequence.keys) for cache in (key, value))
        band = _band(queries, keys, is_causal, window_size_left, window_size_right)
        computed = Attention(queries, keys, values, scale, band, dropout).forward(empty_row=math.inf)
        sequences.store((heads_first(result, sequence.queries), logsumexp[..., sequence.queries]), computed)
    return result, logsumexp[0] if is_packed else logsumexp, *_random_state(seed), query.new_empty(0)


@kernel("_flash_attention_forward_no_dropout_inplace.default")
def _forward_into(on_cpu: Function, out: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result, logsumexp, *_ = _forward(on_cpu, *args, **kwargs)
    if out.shape != result.shape or out.dtype != result.dtype:
        raise RuntimeError("Output must have the same shape and dtype as the query")
    out.copy_(result)
    return logsumexp


@kernel("_flash_attention_backward.default")
def _backward(
    _: Function,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    seed: Tensor,
    offset: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> tuple[Tensor, ...]:
    _require_valid(query, key, value, is_packed=query_starts is not None)
    dropout = dropout_from(dropout_p, seed)
    grads = tuple(map(torch.zeros_like, (query, key, value)))
    batch: list[Sequence] = [WHOLE]
    if query_starts is not None:
        batch, logsumexp = sequences.packed(query_starts, key_starts), logsumexp.unsqueeze(0)
    for sequence in batch:
        queries, keys, values = parts_of(sequence, query, key, value)
        band = _band(queries, keys, is_causal, window_size_left, window_size_right)
        computed = Attention(queries, keys, values, scale, band, dropout).backward(
            heads_first(grad, sequence.queries), heads_first(result, sequence.queries), logsumexp[..., sequence.queries]
        )
        sequences.store(parts_of(sequence, *grads), computed)
    return grads


@kernel("_scaled_dot_product_flash_attention.default")
def _forward_heads_first(
    on_cpu: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    lengths = (None, None, query.size(2), key.size(2))
    inputs = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2), *lengths
    result, logsumexp, *rest = _forward(on_cpu, *inputs, dropout_p, is_causal, return_debug_mask, scale=scale)
    return result.transpose(1, 2), logsumexp, *lengths, *rest


@kernel("_scaled_dot_product_flash_attention_backward.default")
def _backward_heads_first(on_cpu: Function, *args: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    args = (*(part.transpose(1, 2) for part in args[:5]), *args[5:])
    return tuple(grad.transpose(1, 2) for grad in _backward(on_cpu, *args, scale=scale))
