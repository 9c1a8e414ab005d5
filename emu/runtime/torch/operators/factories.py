"""New tensors. One that the card cannot hold is refused before it is filled, and a huge one may cost nothing."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.machine.memory.sparse import HUGE_BYTES, sparse_zeros
from emu.runtime.torch import memory
from emu.runtime.torch.operators.arguments import argument_names, base_name, by_name
from emu.runtime.torch.operators.registry import Function

_NEEDING_NO_FILL = {
    *("empty", "empty_strided", "empty_permuted", "empty_like", "new_empty", "new_empty_strided"),
    *("zeros", "zeros_like", "new_zeros"),  # fresh pages hold zeros
}


def adapted(operator: OpOverload, run: Function) -> Function:
    names = argument_names(operator)
    is_factory = "pin_memory" in names and ("size" in names or base_name(operator).endswith("_like"))
    return partial(_create, operator, run) if is_factory and "sparse" not in base_name(operator) else run


def _bytes_needed(arguments: dict[str, Any]) -> int:
    model = arguments.get("self")
    layout = arguments.get("layout") or getattr(model, "layout", torch.strided)
    if layout != torch.strided or getattr(model, "is_nested", False):
        return 0
    sizes = arguments["size"] if "size" in arguments else arguments["self"].shape
    if any(size <= 0 for size in sizes):
        return 0
    dtype = arguments.get("dtype") or getattr(model, "dtype", torch.get_default_dtype())
    if "stride" in arguments:
        steps = zip(sizes, arguments["stride"], strict=False)
        return (1 + sum((size - 1) * stride for size, stride in steps)) * dtype.itemsize
    return math.prod(sizes) * dtype.itemsize


def _create(operator: OpOverload, run: Function, *args: Any, **kwargs: Any) -> Tensor:
    size = _bytes_needed(by_name(operator, args, kwargs))
    if size < HUGE_BYTES or str(kwargs.get("device")) == "meta":
        return run(*args, **kwargs)
    memory.require_room(size)
    if base_name(operator) not in _NEEDING_NO_FILL:
        return run(*args, **kwargs)
    outline = operator(*args, **kwargs | {"device": torch.device("meta")})
    storage = torch.from_numpy(sparse_zeros((outline.untyped_storage().nbytes(),), np.uint8)).untyped_storage()
    return torch.empty(0, dtype=outline.dtype).set_(storage, 0, outline.shape, outline.stride())
