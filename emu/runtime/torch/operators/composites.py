"""Operators that torch makes of other operators on a GPU than on a CPU."""

import torch
from torch import Tensor

from emu.runtime.torch.operators.registry import Function, composite


@composite("dropout.default")
def _dropout(on_cpu: Function, values: Tensor, probability: float, is_training: bool) -> Tensor:
    """The CPU's way rounds the scale to the tensor's type."""
    if is_training and 0 < probability < 1 and values.numel():
        return torch.native_dropout(values, probability, is_training)[0]
    return on_cpu(values, probability, is_training)
