"""Dropout with a mask of bytes, and depthwise convolution. Only a GPU has kernels for these."""

import torch
from torch import Tensor

from emu.runtime.torch.operators.conventions import delivered, for_arithmetic
from emu.runtime.torch.operators.registry import Function, kernel


def _masked(values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if not values.is_floating_point():
        raise RuntimeError(f"dropout is not implemented for {values.dtype}")
    return (for_arithmetic(values) * mask * scale).to(values.dtype)


@kernel("_fused_dropout.default")
def _dropout(
    _: Function, values: Tensor, kept_share: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(values, dtype=torch.uint8).bernoulli_(kept_share, generator=generator)
    return _masked(values, mask, 1 / kept_share if kept_share else torch.inf), mask


@kernel("_masked_scale.default")
def _masked_scale(_: Function, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if mask.dtype != torch.uint8:
        raise RuntimeError("mask should be torch.uint8 dtype")
    return _masked(values, mask, scale)


@kernel("_conv_depthwise2d conv_depthwise3d.default")
def _depthwise_convolution(
    _: Function,
    values: Tensor,
    weight: Tensor,
    kernel_size: list[int],
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    *,
    out: Tensor | None = None,
) -> Tensor:
    if any(each is not None and each.dtype != values.dtype for each in (weight, bias)):
        raise RuntimeError("Input type, weight type and bias type should be the same")
    operands = for_arithmetic(values), for_arithmetic(weight), None if bias is None else for_arithmetic(bias)
    result = torch.convolution(*operands, stride, padding, dilation, False, [0] * len(stride), values.size(1))
    return delivered(result.to(values.dtype).contiguous(), out)
