"""Random numbers from a key and no state, as `torch.func._random` draws them. The bits are a GPU's.

A key is a seed and an offset. ATen/cuda/StatelessPhilox4x32.cuh has the cipher.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from emu.native import philox
from emu.runtime.torch.operators.registry import Function, kernel

_Words = NDArray[np.uint64]


def _philox(keys: _Words, steps: _Words) -> _Words:
    """Four words of 32 bits, along a new last axis, for each key with its offset advanced by the step."""
    positions = keys[..., 1] + steps
    return np.stack(philox.encrypt(keys[..., 0], positions, np.zeros_like(positions)), -1).astype(np.uint64)


def _as_rows(keys: Tensor) -> _Words:
    if keys.dtype != torch.uint64 or keys.shape[-1:] != (2,):
        raise RuntimeError(f"key must have dtype uint64 and shape (*batch, 2), got {keys.dtype} and {keys.shape}")
    return keys.numpy().reshape(-1, 2)


def _derived(keys: Tensor, steps: _Words) -> Tensor:
    words = _philox(_as_rows(keys), steps[:, None])
    return torch.from_numpy(words[..., ::2] | (words[..., 1::2] << 32)).reshape(len(steps), *keys.shape).clone()


@kernel("_philox_key_split.default")
def _split(_: Function, keys: Tensor, count: int) -> Tensor:
    if count <= 0:
        raise RuntimeError(f"num_splits must be positive, got {count}")
    return _derived(keys, np.arange(count, dtype=np.uint64))


@kernel("_philox_key_fold_in.default")
def _fold_in(_: Function, keys: Tensor, data: int) -> Tensor:
    return _derived(keys, np.array([data % 2**64], dtype=np.uint64))[0]


def _words_for(result: Tensor, keys: Tensor) -> tuple[_Words, int]:
    """The words of each key, and the number of elements that it fills: those of the last dimensions, where it has 1."""
    if not result.is_floating_point():
        raise RuntimeError(f"self must be a floating point tensor, got {result.dtype}")
    if keys.dim() not in (1, result.dim() + 1):
        raise RuntimeError(f"batched key must have ndim == output ndim + 1, got {keys.shape} and {result.shape}")
    rank = max((axis + 1 for axis, size in enumerate(keys.shape[:-1]) if size != 1), default=0)
    rows = _as_rows(keys.reshape(*keys.shape[:rank], -1).expand(*result.shape[:rank], -1))
    count = result.shape[rank:].numel()
    calls = math.ceil(count / (2 if result.dtype == torch.float64 else 4))
    return _philox(rows[:, None], np.arange(calls, dtype=np.uint64)), count


def _filled(result: Tensor, values: NDArray[np.float64], count: int) -> Tensor:
    wide = torch.from_numpy(values).flatten(1)[:, :count].reshape(result.shape)
    return result.copy_(wide.to(torch.promote_types(result.dtype, torch.float32)))


@kernel("_philox_uniform_.default")
def _uniform(_: Function, result: Tensor, keys: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    words, count = _words_for(result, keys)
    if result.dtype == torch.float64:
        words = (words[..., ::2] << np.uint64(32)) | words[..., 1::2]
    steps = round(2 / torch.finfo(result.dtype).eps)
    start, stop = torch.tensor([low, high], dtype=result.dtype)
    return _filled(result, (words & (steps - 1)) / steps * (stop - start).item() + start.item(), count)


@kernel("_philox_normal_.default")
def _normal(_: Function, result: Tensor, keys: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    words, count = _words_for(result, keys)
    if result.dtype == torch.float64:
        shares = (words[..., ::2] + (words[..., 1::2] + 0.5) / 2**32) / 2**32
    else:
        shares = (words + 0.5) / 2**32
    radius, angle = np.sqrt(-2 * np.log(shares[..., ::2])), 2 * np.pi * shares[..., 1::2]
    return _filled(result, np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1) * std + mean, count)


def _into_copy(fill: Function) -> Function:
    return lambda on_cpu, model, *args: fill(on_cpu, torch.empty_like(model), *args)


kernel("_philox_uniform.default")(_into_copy(_uniform))
kernel("_philox_normal.default")(_into_copy(_normal))
