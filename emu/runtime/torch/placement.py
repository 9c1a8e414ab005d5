"""Which tensors are on the device. The tag is on the storage, so views and `.data` share it.

Apart from `tensor_argument`, these expect the device's function mode to be off.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import torch

from emu.errors import UsageError
from emu.machine.dispatch import TensorArgument
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Extent
from emu.runtime.active import active_options

CUDA = torch.device("cuda", 0)
_TAG = "_on_emulated_device"


def names_device(device: Any) -> bool:
    """Whether a `device=` argument means the emulated GPU."""
    if device is None:
        return False
    parsed = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    if parsed.type == "cuda" and parsed.index not in (None, 0):
        raise UsageError(f"invalid device ordinal {parsed.index}: there is one emulated GPU")
    return parsed.type == "cuda"


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for sparse, meta and other tensors without plain host memory."""
    return tensor.untyped_storage() if tensor.is_cpu and torch._C._has_storage(tensor) else None


def is_tagged(storage: torch.UntypedStorage | None) -> bool:
    return hasattr(storage, _TAG)


def tag(storage: torch.UntypedStorage | None) -> None:
    if storage is not None:
        setattr(storage, _TAG, True)


def is_on_device(tensor: torch.Tensor) -> bool:
    return is_tagged(storage_of(tensor))


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            if isinstance(item, torch.Tensor | tuple | list):
                yield from tensors_in(item)


def any_on_device(value: Any) -> bool:
    return any(map(is_on_device, tensors_in(value)))


def place_results(results: Any, inputs: Any) -> None:
    """Results that are, or are views of, an input stay where that input is."""
    given = [storage_of(tensor) for tensor in tensors_in(inputs)]
    for storage in map(storage_of, tensors_in(results)):
        if not any(storage is other for other in given):
            tag(storage)


def _measure(storage: torch.UntypedStorage) -> Extent:
    return Extent(torch._C.StorageBase.data_ptr(storage), storage.nbytes())  # type: ignore[attr-defined]


def storage_address(storage: torch.UntypedStorage) -> int:
    return DEVICE_ADDRESSES.allocation(storage, _measure).start


def _elements_spanned(tensor: torch.Tensor) -> int:
    """From its first element to its last, with the gaps between them."""
    if not tensor.numel():
        return 0
    return 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))


def tensor_argument(name: str, tensor: torch.Tensor) -> TensorArgument:
    with torch._C.DisableTorchFunction():
        storage = storage_of(tensor)
        if storage is None or (storage.nbytes() and not _measure(storage).address):
            raise UsageError(f"argument {name} is a {tensor.device.type} tensor without memory that a kernel can reach")
        if not is_tagged(storage) and active_options().for_real_gpu:
            warnings.warn(f"kernel argument {name} is a CPU tensor, which a real GPU would refuse", stacklevel=1)
        allocation = DEVICE_ADDRESSES.allocation(storage, _measure)
        element_size = tensor.element_size()
        address = allocation.start + int(tensor.storage_offset()) * element_size
        return TensorArgument(name, allocation, address, _elements_spanned(tensor) * element_size, element_size)
