"""New tensors. One that the card cannot hold is refused before it is filled, and a huge one may cost nothing."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.machine.memory.sparse import HUGE_BYTES, HostMemoryError
from emu.runtime.torch import fresh, memory
from emu.runtime.torch.operators.arguments import argument_names, base_name, by_name
from emu.runtime.torch.operators.registry import Function, kernel
from emu.runtime.torch.placement import has_strides, is_on_device

_LEAVING_UNSET = {"empty", "empty_strided", "empty_permuted", "empty_like", "new_empty", "new_empty_strided"}
_ZEROING = {"zeros", "zeros_like", "new_zeros"}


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
    size, name = _bytes_needed(by_name(operator, args, kwargs)), base_name(operator)
    if not size or str(kwargs.get("device")) == "meta":
        return run(*args, **kwargs)
    if size >= fresh.MAPPED_BYTES:
        memory.require_room(size)
    if name in _LEAVING_UNSET and size >= fresh.MAPPED_BYTES:
        tensor = _mapped(operator, args, kwargs, fresh.fresh_word())
        fresh.follow(tensor.untyped_storage())
        return tensor
    if name in _ZEROING and size >= HUGE_BYTES:
        return _mapped(operator, args, kwargs, 0)
    tensor = run(*args, **kwargs)
    if name in _LEAVING_UNSET and tensor.is_cpu:
        fresh.fill(tensor.untyped_storage())
    return tensor


def _mapped(operator: OpOverload, args: Any, kwargs: dict[str, Any], word: int) -> Tensor:
    outline = operator(*args, **kwargs | {"device": torch.device("meta")})
    size = outline.untyped_storage().nbytes()
    try:
        storage = fresh.mapped_storage(size, word)
    except HostMemoryError as refusal:
        raise memory.host_refusal(size) from refusal
    return torch.empty(0, dtype=outline.dtype).set_(storage, 0, outline.shape, outline.stride())


@kernel("resize_ resize_as_")
def _resize(run: Function, tensor: Tensor, model: Any, *args: Any, **kwargs: Any) -> Tensor:
    if not (has_strides(tensor) and is_on_device(tensor)):
        return run(tensor, model, *args, **kwargs)
    storage, count = tensor.untyped_storage(), model.numel() if isinstance(model, Tensor) else math.prod(model)
    before, needed = storage.nbytes(), (int(tensor.storage_offset()) + count) * tensor.element_size()
    if needed > before >= fresh.MAPPED_BYTES and not storage.resizable():
        memory.require_room(needed)
        fresh.unmap(storage, needed)
    result = run(tensor, model, *args, **kwargs)
    fresh.fill(storage, before)
    return result
