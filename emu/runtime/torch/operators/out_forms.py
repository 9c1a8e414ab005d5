"""Gives the `out=` form of an operator the kernel that its plain form has here."""

from typing import Any

from torch import Tensor
from torch._ops import OpOverload

from emu.runtime.torch.operators.arguments import written_names
from emu.runtime.torch.operators.registry import KERNELS, Function
from emu.runtime.torch.operators.widening import write_into


def _inputs(operator: OpOverload) -> list[str]:
    return [f"{argument.type} {argument.name}" for argument in operator._schema.arguments if not argument.is_out]


def plain_form_with_kernel(operator: OpOverload) -> OpOverload | None:
    written = [argument for argument in operator._schema.arguments if argument.is_write]
    if not written or not all(argument.is_out for argument in written):
        return None
    forms = (getattr(operator.overloadpacket, name) for name in operator.overloadpacket.overloads())
    return next((form for form in forms if form in KERNELS and _inputs(form) == _inputs(operator)), None)


def run(operator: OpOverload, plain: Function, otherwise: Function, *args: Any, **kwargs: Any) -> Any:
    names = written_names(operator)
    results = plain(*args, **{name: value for name, value in kwargs.items() if name not in names})
    pairs = list(zip(names, [results] if isinstance(results, Tensor) else results, strict=True))
    if any(kwargs[name].dtype != result.dtype for name, result in pairs):
        return otherwise(*args, **kwargs)  # torch knows whether to convert or to refuse
    for name, result in pairs:
        write_into(kwargs[name], result)
    return kwargs[names[0]] if isinstance(results, Tensor) else tuple(kwargs[name] for name in names)
