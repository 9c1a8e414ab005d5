"""Operators that torch has on a GPU but lacks, or runs very slowly, on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch_device.placement import tensors_in

Function = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)


def _widened(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_widened(item, dtype) for item in value)
    return value.float() if isinstance(value, Tensor) and value.dtype == dtype else value


def _product(multiply: Function, *args: Any, **kwargs: Any) -> Tensor:
    """Half-precision products accumulate in float32 and round once, as they do on the GPU."""
    if args and isinstance(args[-1], torch.dtype):
        args, kwargs = args[:-1], kwargs | {"out_dtype": args[-1]}
    wanted, out = kwargs.pop("out_dtype", None), kwargs.get("out")
    dtypes = {tensor.dtype for tensor in tensors_in([args, [kwargs[name] for name in kwargs if name != "out"]])} - {
        wanted
    }
    if len(dtypes) != 1 or not dtypes <= set(_HALVES) or torch.is_autocast_enabled("cpu"):
        return multiply(*args, **kwargs)
    (half,) = dtypes
    keywords = {name: _widened(value, half) for name, value in kwargs.items() if name != "out"}
    product = multiply(*_widened(args, half), **keywords).to(wanted or half)
    return product if out is None else out.resize_(product.shape).copy_(product)


def _histogram(count: Function, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if values.is_floating_point():
        return count(values, *args, **kwargs)
    return count(values.double(), *args, **kwargs).to(values.dtype)


OPERATORS: dict[Any, Function] = {
    function: _product
    for owner in (torch, Tensor, torch.nn.functional)
    for name in (
        "matmul",
        "__matmul__",
        "__rmatmul__",
        "mm",
        "bmm",
        "addmm",
        "baddbmm",
        "einsum",
        "linear",
        "tensordot",
    )
    if (function := getattr(owner, name, None))
}
OPERATORS |= {torch.histc: _histogram, Tensor.histc: _histogram}
