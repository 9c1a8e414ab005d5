"""Turns what users pass into NumPy arrays, without changing a value."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import UsageError
from emu.fp_formats.formats import Format, get_format

Array = NDArray[Any]


def as_array(given: Any) -> Array:
    """Also takes torch tensors, on any device and of types that torch will not hand to NumPy."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(given, torch.Tensor):
        tensor = given.detach().cpu()
        if not tensor.is_floating_point() or tensor.element_size() > 2:
            return tensor.numpy()
        if str(tensor.dtype).endswith("_x2"):
            raise UsageError(f"{tensor.dtype} holds two values in a byte; view it as uint8 and unpack it")
        return (
            tensor.view(torch.uint8 if tensor.element_size() == 1 else torch.int16)
            .numpy()
            .view(get_format(tensor.dtype).dtype)
        )
    array = np.asarray(given)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_floats(given: Any) -> Array:
    """float32 or float64, holding exactly the given values."""
    array = as_array(given)
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype == np.float16 or array.dtype.name.startswith(("bfloat", "float8", "float6", "float4")):
        with np.errstate(invalid="ignore"):
            return array.astype(np.float32)
    if array.dtype.kind in "iub":
        if array.size and max(int(array.max()), -int(array.min())) > 1 << 53:
            raise UsageError("integers beyond 2**53 would be rounded twice; convert them to floats first")
        return array.astype(np.float64)
    raise UsageError(f"expected real numbers of at most 64 bits, not {array.dtype}")


def as_codes(given: Any, fmt: Format) -> Array:
    """From integers, or from an array of the format's own type."""
    array = as_array(given)
    if array.dtype == fmt.dtype:
        array = array.view(fmt.code_dtype)
    if array.size and array.dtype.kind not in "iu":
        raise UsageError(f"{fmt.name} codes must be integers or {fmt.dtype}, not {array.dtype}")
    if array.size and (array.dtype.kind == "i" or 8 * array.itemsize > fmt.bits):
        for extreme in (int(array.min()), int(array.max())):
            if not 0 <= extreme < 1 << fmt.bits:
                raise UsageError(f"{extreme} is not a code of {fmt.name}, whose codes are 0 to {(1 << fmt.bits) - 1}")
    return array.astype(fmt.code_dtype, copy=False)


def axis_last(array: Array, axis: int, multiple: int, of_what: str) -> Array:
    """A view with `axis` moved to the end, whose length must be a multiple of `multiple`."""
    if not -array.ndim <= axis < array.ndim:
        raise UsageError(f"an array of shape {array.shape} has no axis {axis}")
    if array.shape[axis] % multiple:
        raise UsageError(
            f"axis {axis} has length {array.shape[axis]}, which is not a multiple of the {multiple} {of_what}"
        )
    return np.moveaxis(array, axis, -1)


def grouped(array: Array, size: int) -> Array:
    """The last axis, split into groups."""
    return array.reshape(*array.shape[:-1], array.shape[-1] // size, size)


def ungrouped(array: Array, axis: int) -> Array:
    """Undoes `grouped` and `axis_last`."""
    joined = array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
    return np.ascontiguousarray(np.moveaxis(joined, -1, axis))
