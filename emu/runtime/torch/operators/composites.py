"""Operators that torch makes of other operators on a GPU than on a CPU."""

from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.operators.missing_types import NARROWER
from emu.runtime.torch.operators.registry import Function, composite


@composite("dropout.default")
def _dropout(on_cpu: Function, values: Tensor, probability: float, is_training: bool) -> Tensor:
    """The CPU's way rounds the scale to the tensor's type."""
    if is_training and 0 < probability < 1 and values.numel():
        return torch.native_dropout(values, probability, is_training)[0]
    return on_cpu(values, probability, is_training)


_TRANSFORMS = [f"fft_{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")]


@composite(" ".join(f"{name}.default" for name in _TRANSFORMS))
def _fourier_transform(on_cpu: Function, signal: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if signal.dtype not in (torch.float16, torch.complex32):
        return on_cpu(signal, *args, **kwargs)
    result = on_cpu(signal.to(torch.promote_types(signal.dtype, torch.float32)), *args, **kwargs)
    return result.to(NARROWER[result.dtype])
