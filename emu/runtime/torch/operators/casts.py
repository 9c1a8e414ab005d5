"""Casts to and from FP8 with the CPU's bits. Its own kernels for most of them take one element at a time."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from emu.runtime.torch.operators.half_precision import HALVES
from emu.runtime.torch.operators.registry import Function, kernel
from emu.runtime.torch.placement import has_strides

FP8 = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)

_FEWEST_LOOKED_UP = 1 << 14
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@cache
def _table(source: torch.dtype, dtype: torch.dtype) -> Tensor:
    """What the CPU makes of each two bytes, which are two FP8 values or one of half precision."""
    codes = torch.arange(1 << 16, dtype=torch.int32, device="cpu").to(torch.int16)
    return codes.view(source).to(dtype).view(_INTEGERS[dtype.itemsize * 2 // source.itemsize])


def _suits_a_table(tensor: Tensor, dtype: torch.dtype | None) -> bool:
    if type(tensor) is not Tensor:  # a number that torch has wrapped arrives as a number
        return False
    is_slow = dtype in (*HALVES, torch.float32) if tensor.dtype in FP8 else tensor.dtype in HALVES and dtype in FP8
    is_plain = is_slow and tensor.is_cpu and has_strides(tensor) and not tensor.is_neg()
    return is_plain and tensor.numel() >= _FEWEST_LOOKED_UP and tensor.nbytes % 2 == 0


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """As `tensor.to(dtype)`, for a kernel."""
    if not _suits_a_table(tensor, dtype):
        return tensor.to(dtype)
    result, table = torch.empty_like(tensor, dtype=dtype), _table(tensor.dtype, dtype)
    order = sorted(range(result.dim()), key=result.stride, reverse=True)
    values = tensor.permute(order).contiguous().view(-1)
    if values.storage_offset() % 2:
        values = values.clone()
    places = values.view(torch.int16).int().bitwise_and_(0xFFFF)
    torch.index_select(table, 0, places, out=result.permute(order).view(-1).view(table.dtype))
    return result


@kernel("_to_copy.default")
def _to_copy(run: Function, tensor: Tensor, **options: Any) -> Tensor:
    if options.keys() == {"dtype"} and _suits_a_table(tensor, options["dtype"]):
        return cast(tensor, options["dtype"])
    return run(tensor, **options)


@kernel("copy_.default")
def _copy(run: Function, destination: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if _suits_a_table(source, destination.dtype):
        source = cast(source, destination.dtype)
    return run(destination, source, *args, **kwargs)
