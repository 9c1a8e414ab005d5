"""Runs an operator on copies of its tensors in another type, and converts what it gives and writes back."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.operators.arguments import written_tensors

Conversion = Callable[[Tensor], Tensor]


def converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """An expanded tensor stays expanded, which saves memory and keeps the strides of results."""
    if tensor.layout != torch.strided or tensor.is_nested or 0 not in tensor.stride():
        return tensor.to(dtype=dtype)  # torch parses a keyword sooner
    distinct = [
        min(size, 1) if stride == 0 else size for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return tensor.as_strided(distinct, tensor.stride()).to(dtype).expand(tensor.shape)


def map_tensors(convert: Conversion, value: Any) -> Any:
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, (tuple, list)):
        return type(value)([map_tensors(convert, item) for item in value])
    return value


def _is_same_memory(tensor: Tensor, other: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage() is other.untyped_storage()


def write_into(tensor: Tensor, result: Tensor) -> None:
    """As for an `out=` argument, which takes the result's shape."""
    if not tensor.is_nested and result.shape != tensor.shape:
        tensor.resize_(result.shape).as_strided_(result.shape, result.stride())
    if not _is_same_memory(tensor, result):
        tensor.copy_(result)


def run_converted(
    operator: OpOverload, args: Any, kwargs: dict[str, Any], there: Conversion, back: Conversion | Sequence[Conversion]
) -> Any:
    """`back` is for all the results, or has a conversion for each."""
    copies: dict[int, Tensor] = {}

    def copy_of(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = there(tensor)
        return copies[id(tensor)]

    keywords = {name: map_tensors(copy_of, value) for name, value in kwargs.items()} if kwargs else kwargs
    results = operator(*map_tensors(copy_of, args), **keywords)
    written = written_tensors(operator, args, kwargs)
    if not written and callable(back):
        return map_tensors(back, results)
    originals = {}
    for tensor in written:
        copy = copies[id(tensor)]
        originals[id(copy)] = tensor
        if copy is not tensor:
            write_into(tensor, copy)

    def restored(convert: Conversion, value: Any) -> Any:
        return map_tensors(lambda result: originals[id(result)] if id(result) in originals else convert(result), value)

    if callable(back):
        return restored(back, results)
    return tuple(map(restored, back, results))
