"""Sees every torch call, runs it on the CPU, and tags the results that belong on the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device as default_device

from emu import clock
from emu.errors import UsageError
from emu.runtime.active import is_emulating
from emu.runtime.torch.graphs import is_capturing
from emu.runtime.torch.operators import OPERATORS
from emu.runtime.torch.placement import any_on_device, names_device, place_results
from emu.runtime.torch.randomness import draw_on_device, draws_numbers
from emu.runtime.torch.tensor_methods import METHODS

# Asked for constantly, and never a tensor.
_PLAIN_QUESTIONS = frozenset(
    [getattr(torch.Tensor, name).__get__ for name in ("dtype", "shape", "ndim", "requires_grad")]
    + [getattr(torch.Tensor, name) for name in ("size", "stride", "numel", "dim", "element_size", "untyped_storage")]
)
# Called with each operator from `torch.ops` that is about to run on the device.
operator_hooks: list[Callable[[Any], None]] = []


class DeviceMode(TorchFunctionMode):
    """torch turns a mode off while it handles a call, so code inside torch sees plain CPU tensors."""

    @clock.charged_to(clock.TORCH)
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or ())
        if func in _PLAIN_QUESTIONS or not is_emulating():
            return func(*args, **kwargs)
        if (
            kwargs.get("device") is None
            and default_device.CURRENT_DEVICE
            and func in default_device._device_constructors()
        ):
            kwargs["device"] = default_device.CURRENT_DEVICE
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if is_capturing() and func in (torch.Tensor.tolist, torch.Tensor.cpu) and any_on_device(args):
            raise UsageError(f"{func.__name__}() reads the device, which is not permitted while a graph is captured")
        if func in METHODS:
            return _with_host_default(METHODS[func], func, *args, **kwargs)
        inputs = (args, list(kwargs.values()))
        requested = kwargs.get("device")
        is_for_device = any_on_device(inputs) if requested is None else names_device(requested)
        if not is_for_device:
            return func(*args, **kwargs)
        if requested is not None:
            kwargs["device"] = "cpu"
        if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            for hook in operator_hooks:
                hook(func)
        run = partial(OPERATORS[func], func) if func in OPERATORS else func
        if draws_numbers(func):
            run = partial(draw_on_device, run)
        results = _with_host_default(run, *args, **kwargs)
        place_results(results, inputs)
        return results


def _with_host_default(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`torch.set_default_device` is a mode below ours, and must not send the work back to a real GPU."""
    if default_device.CURRENT_DEVICE is None or default_device.CURRENT_DEVICE.type != "cuda":
        return function(*args, **kwargs)
    with torch.device("cpu"):
        return function(*args, **kwargs)


def is_on() -> bool:
    return any(isinstance(mode, DeviceMode) for mode in _get_current_function_mode_stack())


@contextmanager
def on_this_thread() -> Iterator[None]:
    if is_on():
        yield
        return
    mode = DeviceMode()
    torch._C._push_on_torch_function_stack(mode)
    try:
        yield
    finally:
        # Other modes may have been pushed for good in the meantime.
        stack = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for other in reversed(stack):
            if other is not mode:
                torch._C._push_on_torch_function_stack(other)
