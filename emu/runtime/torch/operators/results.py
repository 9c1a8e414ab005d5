"""Results that a GPU gives with other strides, shapes, places or NaNs than a CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.operators.registry import KERNELS, Function, kernel, overloads
from emu.runtime.torch.operators.widening import map_tensors
from emu.runtime.torch.placement import bind_to_host


@kernel("_pack_padded_sequence.default")
def _pack_padded_sequence(pack: Function, *args: Any) -> tuple[Tensor, Tensor]:
    packed, batch_sizes = pack(*args)
    return packed, bind_to_host(batch_sizes)


@kernel("max_unpool2d.default")
def _contiguous(run: Function, *args: Any) -> Tensor:
    return run(*args).contiguous()


@kernel("sgn.default")
def _sign(sign: Function, values: Tensor) -> Tensor:
    """A GPU divides each part by the modulus, so one infinite part does not make the other a NaN."""
    if not values.is_complex() or values.layout != torch.strided:
        return sign(values)
    wide = values.to(torch.promote_types(values.dtype, torch.complex64))
    modulus = wide.abs()
    signs = torch.complex(wide.real / modulus, wide.imag / modulus).masked_fill_(modulus == 0, 0)
    return torch.empty_like(values).copy_(signs)


@kernel("native_batch_norm.default _native_batch_norm_legit.default _native_batch_norm_legit_no_training.default")
def _batch_norm(run: Function, values: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> Any:
    """Outside training, the CPU gives no statistics, and a GPU those that it was given."""
    result, used_mean, inverse_deviation = run(values, weight, bias, mean, variance, *rest)
    if mean is None or used_mean.numel():
        return result, used_mean, inverse_deviation
    epsilon, dtype = rest[-1], used_mean.dtype
    return result, mean.to(dtype, copy=True), (variance.to(dtype) + epsilon).rsqrt()


def _outline(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _laid_out_as(result: Tensor, outline: Tensor) -> Tensor:
    if result.shape == outline.shape and result.stride() == outline.stride():
        return result
    return torch.empty_strided(outline.shape, outline.stride(), dtype=result.dtype).copy_(result)


def _with_strides_of_meta(operator: OpOverload, run: Function, *args: Any, **kwargs: Any) -> Any:
    """Where devices differ, torch's functions for meta tensors describe CUDA. They are too slow for general use."""
    results = run(*args, **kwargs)
    outlines = operator(*map_tensors(_outline, args), **kwargs)
    if isinstance(results, Tensor):
        return _laid_out_as(results, outlines)
    return tuple(map(_laid_out_as, results, outlines))


for _operator in overloads(
    "_fft_c2c.default _fft_r2c.default _fft_c2r.default _linalg_svd.default linalg_eig.default nonzero_static.default"
):
    KERNELS[_operator] = partial(_with_strides_of_meta, _operator)
