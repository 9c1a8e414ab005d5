"""Attention and its gradients in float32, a block of scores at a time. Tensors are (batch, head, token, channel)."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from emu.runtime.torch.operators.widening import converted

_BLOCK_SCORES = 1 << 20
_BLOCK_ROWS = 128
_Index = tuple[int, slice, slice]


class Band(NamedTuple):
    """Query `i` sees the keys from `i + first` to `i + last`. None is no limit."""

    first: int | None = None
    last: int | None = None


EVERY_KEY, CAUSAL = Band(), Band(last=0)


@dataclass(frozen=True)
class Dropout:
    """The backward pass makes one from the same seed, and draws the same masks in the same order."""

    probability: float
    generator: torch.Generator

    def factors(self, shape: torch.Size) -> Tensor:
        is_kept = torch.rand(shape, generator=self.generator, dtype=torch.float32) >= self.probability
        return is_kept.float() / (1 - self.probability)


def draw_seed(probability: float) -> Tensor:
    if not 0 <= probability < 1:
        raise RuntimeError(f"p_dropout must be at least 0 and less than 1, but got {probability}")
    return torch.randint(2**32, ()) if probability else torch.tensor(0)


def dropout_from(probability: float, seed: Tensor) -> Dropout | None:
    if not probability:
        return None
    return Dropout(probability, torch._C.Generator().manual_seed(int(seed.flatten()[0].item())))


class Attention:
    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        band: Band,
        dropout: Dropout | None,
        bias: Tensor | None = None,
    ) -> None:
        self.query, self.key, self.value = (part.float().contiguous() for part in (query, key, value))
        self.scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
        self.band, self.dropout = band, dropout
        self.scores_shape = (*query.shape[:3], key.size(2))
        self.bias = None if bias is None else converted(bias, torch.float32).expand(self.scores_shape)

    def forward(self, empty_row: float) -> tuple[Tensor, Tensor]:
        """The result, and each row's logsumexp. A row that sees no key has zeros, and `empty_row` for that.

        Where a bias hides every key, the CPU's kernel gives 0, as the back ends that take a bias do.
        """
        if self._suits_cpu_kernel():
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
                self.query, self.key, self.value, 0.0, self.band == CAUSAL, attn_mask=self.bias, scale=self.scale
            )
        key, value = self._for_each_head(self.key), self._for_each_head(self.value)
        result = self.query.new_zeros((*self.query.shape[:3], value.size(3)))
        logsumexp = self.query.new_full(self.query.shape[:3], empty_row)
        for rows, columns in self._blocks():
            scores = self._scores(key, rows, columns)
            largest = scores.amax(-1, keepdim=True)
            is_empty = largest.isneginf()
            weights = scores.sub_(largest.masked_fill_(is_empty, 0)).exp_()
            total = weights.sum(-1, keepdim=True).masked_fill_(is_empty, 1)
            if self.dropout:
                weights *= self.dropout.factors(weights.shape)
            result[rows] = weights @ value[columns] / total
            logsumexp[rows] = (largest + total.log()).masked_fill_(is_empty, empty_row).squeeze(-1)
        return result, logsumexp

    def backward(
        self, grad: Tensor, result: Tensor, logsumexp: Tensor, grad_bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Fills `grad_bias`, which holds zeros. Ring attention gives a `result` and `logsumexp` of more keys."""
        grad, result, logsumexp = (part.float().contiguous() for part in (grad, result, logsumexp))
        if self._suits_cpu_kernel() and grad_bias is None:
            inputs = (grad, self.query, self.key, self.value, result, logsumexp)
            return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
                *inputs, 0.0, self.band == CAUSAL, attn_mask=self.bias, scale=self.scale
            )
        key, value = self._for_each_head(self.key), self._for_each_head(self.value)
        grad_query, grad_key, grad_value = map(torch.zeros_like, (self.query, key, value))
        expected = (grad * result).sum(-1, keepdim=True)
        for rows, columns in self._blocks():
            weights = self._scores(key, rows, columns).sub_(logsumexp[rows].unsqueeze(-1)).exp_()
            kept, grad_weights = weights, grad[rows] @ value[columns].mT
            if self.dropout:
                factors = self.dropout.factors(weights.shape)
                kept, grad_weights = weights * factors, grad_weights * factors
            grad_scores = grad_weights.sub_(expected[rows]).mul_(weights)
            if grad_bias is not None:
                grad_bias[*rows, columns[2]] = grad_scores
            grad_query[rows] = grad_scores @ key[columns] * self.scale
            grad_key[columns].baddbmm_(grad_scores.mT, self.query[rows], alpha=self.scale)
            grad_value[columns].baddbmm_(kept.mT, grad[rows])
        return grad_query, _summed_over_groups(grad_key, self.key), _summed_over_groups(grad_value, self.value)

    def _suits_cpu_kernel(self) -> bool:
        return (
            self.dropout is None
            and self.band in (EVERY_KEY, CAUSAL)
            and self.key.shape == self.value.shape
            and 0 not in self.scores_shape
            and self.scale > 0  # it scales the scores after it has masked them
            and (self.bias is None or self.bias.stride(-1) == 1)
            and math.isfinite(self.query.sum() + self.key.sum())  # it can turn a row of NaN scores into zeros
        )

    def _for_each_head(self, grouped: Tensor) -> Tensor:
        group = self.query.size(1) // grouped.size(1)
        return grouped if group == 1 else grouped.repeat_interleave(group, 1)

    def _blocks(self) -> Iterator[tuple[_Index, _Index]]:
        """Some queries, and the keys that any of them sees."""
        batches, heads, queries, keys = self.scores_shape
        step = max(1, _BLOCK_SCORES // max(1, min(queries, _BLOCK_ROWS) * keys))
        for batch, head, top in itertools.product(
            range(batches), range(0, heads, step), range(0, queries, _BLOCK_ROWS)
        ):
            bottom = min(top + _BLOCK_ROWS, queries)
            left = 0 if self.band.first is None else max(0, top + self.band.first)
            right = keys if self.band.last is None else min(keys, bottom + self.band.last)
            if left < right:
                some_heads = slice(head, head + step)
                yield (batch, some_heads, slice(top, bottom)), (batch, some_heads, slice(left, right))

    def _scores(self, key: Tensor, rows: _Index, columns: _Index) -> Tensor:
        scores = (self.query[rows] @ key[columns].mT).mul_(self.scale)
        if self.bias is not None:
            scores += self.bias[*rows, columns[2]]
        if self.band == EVERY_KEY:
            return scores
        corner = columns[2].start - rows[2].start
        is_seen = torch.ones(scores.shape[1:], dtype=torch.bool)
        if self.band.first is not None:
            is_seen.triu_(self.band.first - corner)
        if self.band.last is not None:
            is_seen.tril_(self.band.last - corner)
        return scores.masked_fill_(~is_seen, -math.inf)


def _summed_over_groups(grad: Tensor, grouped: Tensor) -> Tensor:
    return grad if grad.shape == grouped.shape else grad.unflatten(1, (grouped.size(1), -1)).sum(2)
