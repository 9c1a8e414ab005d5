"""Types that an operator takes on a GPU, but not on a CPU."""

from typing import Any

from torch import Tensor

from emu.runtime.torch.operators.registry import Function, kernel


@kernel("histc.default")
def _histogram(count: Function, values: Tensor, *args: Any) -> Tensor:
    if values.is_floating_point():
        return count(values, *args)
    return count(values.double(), *args).to(values.dtype)
