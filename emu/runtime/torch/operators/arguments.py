"""Reads an operator's arguments by its schema."""

from functools import cache
from typing import Any

from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.placement import tensors_in

# These update their running statistics, although their schemas do not say so.
_UNDECLARED_WRITES = {"native_batch_norm", "batch_norm_update_stats"}


@cache
def base_name(operator: OpOverload) -> str:
    """One name for all the forms of an operator: `add` for `add_.Scalar` and `_foreach_add.List`."""
    return operator.overloadpacket.__name__.removeprefix("_foreach_").removesuffix("_")


@cache
def argument_names(operator: OpOverload) -> tuple[str, ...]:
    return tuple(argument.name for argument in operator._schema.arguments)


def by_name(operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """torch leaves out those that have their default."""
    return dict(zip(argument_names(operator), args, strict=False)) | kwargs


@cache
def written_names(operator: OpOverload) -> tuple[str, ...]:
    names = tuple(argument.name for argument in operator._schema.arguments if argument.is_write)
    return (*names, "running_mean", "running_var") if base_name(operator) in _UNDECLARED_WRITES else names


def written_tensors(operator: OpOverload, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    if not (names := written_names(operator)):
        return []
    arguments = by_name(operator, args, kwargs)
    return tensors_in([arguments.get(name) for name in names])
