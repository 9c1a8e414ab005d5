"""Installs the parts of the device that are not a function mode."""

from collections.abc import Callable
from typing import Any

import torch

from emu.notices import notify_once
from emu.patches import Patches
from emu.patches.table import TORCH, minor_release
from emu.runtime.torch import autocast, callbacks, cuda_module, graphs, memory_queries, randomness
from emu.runtime.torch.placement import is_tagged, names_device, storage_address, tag


def _storage_pointer(original: Callable[..., int], storage: torch.UntypedStorage) -> int:
    return storage_address(storage) if is_tagged(storage) and storage.nbytes() else original(storage)


def _move_storage(original: Callable[..., Any], storage: torch.UntypedStorage, *, device: Any, **kwargs: Any) -> Any:
    """`torch.load` places tensors with this."""
    if not names_device(device):
        return original(storage, device=device, **kwargs)
    moved = storage if is_tagged(storage) else storage.clone()
    tag(moved)
    return moved


def _run_eagerly(_: Callable[..., Any], model: Any = None, **options: Any) -> Any:
    """torch's compiler would see through the tags, so compiled code runs as it is written."""
    if model is None:
        return lambda function: function  # a decorator with options
    return model


def _notify_if_untried() -> None:
    if minor_release(torch.__version__) not in TORCH.releases:
        notify_once(
            f"torch {torch.__version__} has not been tried with the emulator; "
            f"if the `cuda` device misbehaves, use torch {' or '.join(TORCH.releases)}"
        )


def install(patches: Patches) -> None:
    _notify_if_untried()  # first, so that it also explains a patch that fails
    cuda_module.install(patches)
    memory_queries.install(patches)
    autocast.install(patches)
    randomness.install(patches)
    callbacks.install(patches)
    graphs.install(patches)
    patches.wrap(torch, "compile", _run_eagerly)
    patches.wrap(torch.UntypedStorage, "data_ptr", _storage_pointer)
    patches.wrap(torch.UntypedStorage, "to", _move_storage)
