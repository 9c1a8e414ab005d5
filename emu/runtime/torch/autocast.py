"""Autocast for the device."""

from collections.abc import Callable
from typing import Any

import torch

from emu.patches import Patches


def _with_host_autocast(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    on_host = ["cpu" if isinstance(arg, str) and arg == "cuda" else arg for arg in args]
    return original(*on_host, **kwargs)


def _start_autocast(
    start: Callable[..., None], scope: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.float16
    start(scope, device_type, dtype, *args, **kwargs)


def install(patches: Patches) -> None:
    patches.wrap(torch.autocast, "__init__", _start_autocast)
    patches.wrap(torch, "get_autocast_dtype", _with_host_autocast)
    patches.wrap(torch, "is_autocast_enabled", lambda ask, device_type="cuda": _with_host_autocast(ask, device_type))
