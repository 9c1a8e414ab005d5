"""The fused kernels' inputs, which are (batch, token, head, channel). Several sequences may be packed end to end."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor


class Sequence(NamedTuple):
    queries: slice
    keys: slice


WHOLE = Sequence(slice(None), slice(None))


def heads_first(tensor: Tensor, tokens: slice = slice(None)) -> Tensor:
    """A view. A packed tensor may lack the dimension of the batch."""
    return (tensor if tensor.dim() == 4 else tensor.unsqueeze(0))[:, tokens].transpose(1, 2)


def require_matching(query: Tensor, key: Tensor, value: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    if query.dtype not in dtypes:
        raise RuntimeError(f"this attention kernel only supports {', '.join(map(str, dtypes))}, but got {query.dtype}")
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("query, key and value must have the same dtype")
    if query.size(-1) != key.size(-1):
        raise RuntimeError("query and key must have the same head dimension")
    if any(part.stride(-1) != 1 and part.size(-1) > 1 for part in (query, key, value)):
        raise RuntimeError("Input tensor must have contiguous last dimension")


def require_batches(query: Tensor, key: Tensor, value: Tensor) -> None:
    if not query.dim() == key.dim() == value.dim() == 4:
        raise RuntimeError("query, key and value must have 4 dimensions")
    if query.size(0) != key.size(0) or key.shape[:2] != value.shape[:2]:
        raise RuntimeError("query, key and value must have the same batch size, and key and value the same length")


def _spans(starts: Tensor) -> list[slice]:
    if starts.dtype != torch.int32 or starts.dim() != 1:
        raise RuntimeError("cu_seqlens must have dtype int32 and one dimension")
    return [slice(start, stop) for start, stop in pairwise(starts.tolist())]


def packed(query_starts: Tensor | None, key_starts: Tensor | None, keys_used: Tensor | None = None) -> list[Sequence]:
    if query_starts is None or key_starts is None:
        raise RuntimeError("cu_seqlens_q and cu_seqlens_k must be both set or both not set")
    queries, keys = _spans(query_starts), _spans(key_starts)
    if len(queries) != len(keys) or (keys_used is not None and keys_used.shape != (len(keys),)):
        raise RuntimeError("the lengths of the queries and of the keys must be for the same number of sequences")
    if keys_used is not None:
        if keys_used.dtype != torch.int32:
            raise RuntimeError("the numbers of keys in use must have dtype int32")
        keys = [slice(span.start, span.start + used) for span, used in zip(keys, keys_used.tolist(), strict=True)]
    return list(map(Sequence, queries, keys))


def parts_of(sequence: Sequence, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return heads_first(query, sequence.queries), heads_first(key, sequence.keys), heads_first(value, sequence.keys)


def store(destinations: tuple[Tensor, ...], sources: tuple[Tensor, ...]) -> None:
    for destination, source in zip(destinations, sources, strict=True):
        destination.copy_(source)
