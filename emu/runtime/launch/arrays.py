"""NumPy and ml_dtypes arrays as kernel arguments."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from triton._utils import type_canonicalisation_dict

from emu.errors import UsageError
from emu.machine.dispatch import TensorArgument
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Extent

Array = np.ndarray[Any, Any]
_ARRAY_OR_TUPLE = (np.ndarray, tuple)


class DeviceArray(np.ndarray):
    """A view with the few tensor methods that Triton calls."""

    def data_ptr(self) -> int:
        return array_argument("", self).address

    def ptr_range(self) -> int:
        return _measure(_root(self)).size

    def zero_(self) -> None:
        self[...] = 0

    def clone(self) -> Array:
        return np.array(self)

    def copy_(self, values: Array) -> None:
        np.asarray(self)[...] = values


class _NarrowArray(DeviceArray):
    """Triton caches types by their hash, which ml_dtypes types of equal size share. Their names differ."""

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return np.asarray(self).dtype.name


def has_arrays(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, _ARRAY_OR_TUPLE) and (not isinstance(value, tuple) or has_arrays(value)):
            return True
    return False


def as_device_arguments(values: Iterable[Any]) -> list[Any]:
    return [_as_device_argument(value) if isinstance(value, _ARRAY_OR_TUPLE) else value for value in values]


def _as_device_argument(value: Array | tuple[Any, ...]) -> Any:
    if isinstance(value, np.ndarray):
        dtype = np.asarray(value).dtype
        if not dtype.isnative or dtype.name not in type_canonicalisation_dict:
            raise UsageError(f"Triton has no type for an array of {dtype}")
        return value.view(_NarrowArray if dtype.type.__module__ == "ml_dtypes" else DeviceArray)
    items = as_device_arguments(value)
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return getattr(value, "_make", tuple)(items)


def _root(array: Array) -> Array:
    """The array whose memory `array` is a view of, which plays the part of a torch storage."""
    root, link = array, array.base
    while link is not None:
        root = link if isinstance(link, np.ndarray) else root
        link = getattr(link, "base", None)
    return root


def _measure(array: Array) -> Extent:
    low, high = byte_bounds(array)
    return Extent(low, high - low if array.size else 0, array.flags.writeable)


def array_argument(name: str, array: Array) -> TensorArgument:
    allocation = DEVICE_ADDRESSES.allocation(_root(array), _measure)
    address = allocation.start + array.ctypes.data - allocation.extent.address
    size = byte_bounds(array)[1] - array.ctypes.data if array.size else 0
    return TensorArgument(name, allocation, address, size, array.itemsize, shape=array.shape, strides=array.strides)
