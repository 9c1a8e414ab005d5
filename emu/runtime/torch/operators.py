"""Operators that torch has on a GPU but lacks on a CPU, or runs there very slowly or less accurately."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.placement import tensors_in

Function = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)


def _widened(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_widened(item, dtype) for item in value)
    return value.float() if isinstance(value, Tensor) and value.dtype == dtype else value


def _common_half(operands: Any, wanted: torch.dtype | None) -> torch.dtype | None:
    """The half-precision type of all the operands, apart from masks and from those that have the result's type."""
    dtypes = {tensor.dtype for tensor in tensors_in(operands)} - {torch.bool}
    for half in _HALVES:
        if dtypes == {half} or dtypes - {wanted} == {half}:
            return half
    return None


def _in_single_precision(compute: Function, *args: Any, **kwargs: Any) -> Tensor:
    """Half-precision sums accumulate in float32 and round once, as on the GPU. So do their gradients."""
    if args and isinstance(args[-1], torch.dtype):
        args, kwargs = args[:-1], kwargs | {"out_dtype": args[-1]}
    keywords = {name: value for name, value in kwargs.items() if name not in ("out", "out_dtype")}
    wanted, out = kwargs.get("out_dtype"), kwargs.get("out")
    half = _common_half([args, list(keywords.values())], wanted)
    if half is None or torch.is_autocast_enabled("cpu"):
        kwargs.pop("out_dtype", None)
        return compute(*args, **kwargs)
    keywords = {name: _widened(value, half) for name, value in keywords.items()}
    result = compute(*_widened(args, half), **keywords).to(wanted or half)
    if out is None:
        return result
    return out.resize_(result.shape).copy_(result)


def _histogram(count: Function, values: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if values.is_floating_point():
        return count(values, *args, **kwargs)
    return count(values.double(), *args, **kwargs).to(values.dtype)


_SUMS = (
    *("matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "addmm", "baddbmm", "einsum", "linear", "tensordot"),
    *("conv1d", "conv2d", "conv3d", "layer_norm", "group_norm", "scaled_dot_product_attention"),
)
OPERATORS: dict[Any, Function] = {
    function: _in_single_precision
    for owner in (torch, Tensor, torch.nn.functional)
    for name in _SUMS
    if (function := getattr(owner, name, None))
}
OPERATORS |= {torch.histc: _histogram, Tensor.histc: _histogram}
