"""Reads the memory behind a launch's arguments. Device tensors are read through torch alone, so a GPU will do."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from triton._utils import canonicalize_dtype

from emu.checks.tolerance.views import Memory, View, dtype_named
from emu.fp_formats.arrays import Array
from emu.golden.capture.live_objects import live_objects
from emu.machine.memory.global_memory import Region
from emu.runtime.active import is_emulating
from emu.runtime.launch.arguments import find_tensor

_LOWEST_POINTER, _HIGHEST_POINTER = 1 << 32, 1 << 48


class Storages:
    def __init__(self) -> None:
        self._readers: dict[int, Callable[[], Array]] = {}
        self._torch = sys.modules.get("torch")
        self.places: dict[int, int] = {}  # on the emulator, storages that share memory have addresses far apart

    def read(self, known: Memory | None = None) -> Memory:
        """Copies, of those that are not `known` already."""
        return {address: read() for address, read in self._readers.items() if address not in (known or {})} | (
            known or {}
        )

    def view(self, name: str, kind: str, value: Any) -> View | None:
        """Of an argument whose elements have the type `kind`. None if it is no tensor, or has no memory."""
        kinds = (np.ndarray, *((self._torch.Tensor,) if self._torch else ()))
        tensor: Any = next((item for item in (value, getattr(value, "base", None)) if isinstance(item, kinds)), None)
        if tensor is None:
            return None
        is_array = isinstance(tensor, np.ndarray)
        size = tensor.itemsize if is_array else tensor.element_size()
        shape, strides = tuple(tensor.shape), tensor.strides if is_array else tuple(n * size for n in tensor.stride())
        storage, offset = (
            self._on_host(name, tensor)
            if is_array or (is_emulating() and not tensor.is_cuda)
            else self._on_device(tensor)
        )
        return View(
            name,
            kind if dtype_named(kind).itemsize == size else f"u{8 * min(size, 8)}",
            storage,
            offset,
            shape,
            strides,
        )

    def _on_host(self, name: str, tensor: Any) -> tuple[int, int]:
        found = find_tensor(name, tensor)
        assert found
        start, region = found.allocation.start, Region(0, found.allocation.extent, found.allocation.pin())
        self._readers[start] = lambda: region.bytes.copy() if region.extent.size else np.zeros(0, np.uint8)
        self.places[start] = region.extent.address
        return start, found.address - start

    def _on_device(self, tensor: Any) -> tuple[int, int]:
        storage, torch = tensor.untyped_storage(), sys.modules["torch"]

        def read() -> Array:
            torch.cuda.synchronize()
            return np.array(torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage).cpu().numpy())

        self._readers[storage.data_ptr()] = read
        self.places[storage.data_ptr()] = torch._C.StorageBase.data_ptr(storage)
        return storage.data_ptr(), tensor.storage_offset() * tensor.element_size()

    def follow_pointers(self, numbers: list[Array], memory: Memory) -> list[View]:
        """The live tensors that 64-bit `numbers` point into, and so on from those. They are added to `memory`."""
        words = np.concatenate([np.zeros(0, np.uint64), *(array.astype(np.uint64).ravel() for array in numbers)])
        pointers = np.unique(words[(words >= _LOWEST_POINTER) & (words < _HIGHEST_POINTER)])
        if not (len(pointers) and self._torch):
            return []
        views = []
        # Subclasses may refuse to be asked, as a lazy module's parameters do.
        with self._torch._C.DisableTorchFunctionSubclass():
            for tensor, start, size in _tensors_with_memory(self._torch):
                if start not in self._readers and ((pointers >= start) & (pointers < start + size)).any():
                    views.append(self.view(f"the tensor at {tensor.data_ptr():#x}", _type_of(tensor), tensor))
        memory |= self.read(memory)
        found = [view for view in views if view]
        return found + self.follow_pointers([view.of(memory) for view in found if view.type in ("i64", "u64")], memory)


def _tensors_with_memory(torch: Any) -> Iterator[tuple[Any, int, int]]:
    """Each live tensor on the device, with its storage's address and size."""
    for tensor in live_objects(torch.Tensor):
        if not (tensor.is_cuda and torch._C._has_storage(tensor)):
            continue
        storage = tensor.untyped_storage()
        if storage.device.type == "meta":  # that of a fake tensor
            continue
        try:
            start = storage.data_ptr()
        except RuntimeError:  # a wrapper, such as a DTensor, keeps its data in other tensors
            continue
        yield tensor.values() if tensor.is_nested else tensor, start, storage.nbytes()


def _type_of(tensor: Any) -> str:
    try:
        return str(canonicalize_dtype(tensor.dtype))
    except KeyError:
        return "u8"
