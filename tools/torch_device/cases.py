"""Calls from torch's databases. Everything here expects an active device, which the databases ask about on import."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

HALVES = (torch.float16, torch.bfloat16)


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    calls: Callable[[], Iterator[Call]]
    has_gradients: bool
    has_defined_values: bool = True

    def __str__(self) -> str:
        return f"{self.name}[{str(self.dtype).removeprefix('torch.')}]"


def _operator_calls(info: Any, dtype: torch.dtype, has_gradients: bool) -> Iterator[Call]:
    for sample in info.sample_inputs("cuda", dtype, requires_grad=has_gradients):
        yield Call(info.op, (sample.input, *sample.args), sample.kwargs)


def operator_cases() -> Iterator[Case]:
    from torch.testing._internal.common_methods_invocations import op_db

    for info in op_db:
        for dtype in sorted(info.supported_dtypes("cuda"), key=str):
            has_gradients = dtype in info.supported_backward_dtypes("cuda")
            has_gradients &= dtype.is_floating_point or dtype.is_complex
            has_defined_values = not info.has_nondeterministic_output and "empty" not in info.name
            calls = partial(_operator_calls, info, dtype, has_gradients)
            yield Case(info.full_name, dtype, calls, has_gradients, has_defined_values)


def _call_module(module: torch.nn.Module, state: dict[str, torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
    return torch.func.functional_call(module, state, args, kwargs)


def _module_calls(info: Any, dtype: torch.dtype) -> Iterator[Call]:
    for is_training in (True, False) if info.train_and_eval_differ else (True,):
        for sample in info.module_inputs_func(info, "cuda", dtype, requires_grad=True, training=is_training):
            if (forward := sample.forward_input) is None:
                continue
            made = sample.constructor_input
            module = info.module_cls(*made.args, **made.kwargs).to("cuda").to(dtype).train(is_training)
            if info.is_lazy:
                module(*forward.args, **forward.kwargs)
            state = dict(module.named_parameters()) | dict(module.named_buffers())
            assert all(tensor.is_cuda for tensor in tree_leaves(state)), "a parameter is not on the device"
            yield Call(partial(_call_module, module), (state, *forward.args), forward.kwargs)


def module_cases() -> Iterator[Case]:
    """The database lists no half-precision types, although they are what most models use."""
    from torch.testing._internal.common_modules import module_db

    for info in module_db:
        for dtype in sorted({*info.supported_dtypes("cuda"), *HALVES}, key=str):
            yield Case(info.name, dtype, partial(_module_calls, info, dtype), has_gradients=True)
