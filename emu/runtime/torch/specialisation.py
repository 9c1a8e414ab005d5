"""Answers what Triton asks of each tensor at each launch, without several trips through the function mode."""

from collections.abc import Callable
from typing import Any

import torch
from triton.backends.amd.compiler import HIPBackend

from emu.patches import Patches
from emu.runtime.torch.placement import is_tagged, plain_storage, storage_address


class _Pointer:
    """Triton takes any object with these methods for a tensor."""

    __slots__ = ("_address", "_storage_bytes")

    def __init__(self, address: int, storage_bytes: int) -> None:
        self._address, self._storage_bytes = address, storage_bytes

    def data_ptr(self) -> int:
        return self._address

    def ptr_range(self) -> int:
        return self._storage_bytes


def _as_pointer(tensor: torch.Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        storage = plain_storage(tensor)
        if storage is None or not is_tagged(storage) or not tensor.numel() or hasattr(tensor, "ptr_range"):
            return tensor
        offset = int(tensor.storage_offset()) * tensor.element_size()
    return _Pointer(storage_address(storage) + offset, storage.nbytes())


def install(patches: Patches) -> None:
    original: Callable[..., str] = HIPBackend.get_tensor_specialization

    def specialise(argument: Any, **options: Any) -> str:
        return original(_as_pointer(argument) if type(argument) is torch.Tensor else argument, **options)

    patches.set(HIPBackend, "get_tensor_specialization", staticmethod(specialise))
