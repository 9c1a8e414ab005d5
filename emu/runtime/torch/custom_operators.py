"""Operators that a program defines, with a kernel in Python for the GPU."""

import warnings
from typing import Any

import torch

from emu.patches import Patches
from emu.runtime.torch import mode
from emu.runtime.torch.placement import any_on_device


class _CustomOperators:
    """Gives each operator that Python code registered for the GPU a CPU kernel that leads there."""

    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._seen: set[Any] = set()

    def __call__(self, operator: Any) -> None:
        if isinstance(operator, torch._ops.OpOverloadPacket):
            overloads = [getattr(operator, name) for name in operator.overloads()]
        else:
            overloads = [operator]
        for overload in overloads:
            if overload not in self._seen:
                self._seen.add(overload)
                self._adopt(overload)

    def _adopt(self, operator: Any) -> None:
        namespace, name = operator.name().split("::")
        registrations = [f"{namespace}/{name}/{key}" for key in ("CUDA", "CompositeExplicitAutograd")]
        if torch.library._impls.isdisjoint(registrations):
            return
        has_host_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CPU")
        device_kernel = torch.library.get_kernel(operator, "CUDA")
        host_kernel = torch.library.get_kernel(operator, "CPU") if has_host_kernel else None

        def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
            with torch._C.DisableTorchFunction():
                on_device = any_on_device((args, list(kwargs.values())))
            if host_kernel is not None and not on_device:
                return host_kernel.call_boxed(keys, *args, **kwargs)
            return mode.call_back(device_kernel.call_boxed, keys, *args, **kwargs)

        # A `torch.library.Library` would, when it is removed, make torch forget the user's own CPU kernel too.
        library: Any = torch._C._dispatch_library("IMPL", namespace, "CPU")
        with warnings.catch_warnings(action="ignore"):  # torch warns of any override
            library.impl(name, "CPU", run, True)
        self._patches.callback(library.reset)


def install(patches: Patches) -> None:
    if hasattr(torch.library, "get_kernel"):
        adopt = _CustomOperators(patches)
        mode.operator_hooks.append(adopt)
        patches.callback(mode.operator_hooks.remove, adopt)
