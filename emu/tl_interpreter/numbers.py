"""Between the arrays that handles hold and the numbers that they stand for."""

from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.fp_formats import Format, decode, encode, get_format
from emu.fp_formats.arrays import Array
from emu.fp_formats.formats import BF16, E4M3FNUZ, E5M2FNUZ
from emu.native.lanes import bits
from emu.targets import Feature, Target
from emu.tl_interpreter.adapter import Handle, TensorHandle, storage_of, tl

_SIGNLESS = {f"u{name}": getattr(tl, name) for name in tl.dtype.SINT_TYPES}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def format_of(dtype: Any) -> Format:
    if dtype.is_fp8e4b15():
        raise UnsupportedError("fp8e4b15 is not emulated")
    return get_format(dtype.name)


def values_of(handle: TensorHandle, dtype: Any = None) -> Array:
    """bf16 and FP8 as float32. An integer is signed unless `dtype`, its type in the language, says otherwise."""
    data, dtype = handle.data, dtype or handle.dtype
    if data.dtype.kind == "f":
        return data  # type: ignore[no-any-return]
    if dtype.is_bf16():
        return (data.astype(np.uint32) << 16).view(np.float32)
    if dtype.is_fp8():
        return decode(data, format_of(dtype))
    return bits(data) if dtype.is_int_unsigned() and not dtype.is_bool() else data


def rounded(values: Array, dtype: Any) -> TensorHandle:
    """To nearest even, in a float type of 16 bits or more."""
    if not dtype.is_bf16():
        return Handle(values.astype(storage_of(dtype), copy=False), dtype)
    return Handle(bits(values.astype(BF16.dtype)) if values.dtype == np.float32 else encode(values, BF16), dtype)


def converted(values: Array, dtype: Any, target: Target, toward_zero: bool = False) -> TensorHandle:
    """To any float type, as the code that Triton emits for the target does it."""
    if not (dtype.is_fp8() or toward_zero):
        return rounded(values, dtype)
    fmt = format_of(dtype)
    if toward_zero:
        return Handle(encode(values, fmt, "toward_zero").view(storage_of(dtype)), dtype)
    # Finite values always saturate. Whether an infinity does depends on the instruction or routine that converts.
    is_fnuz = fmt in (E4M3FNUZ, E5M2FNUZ)
    if not target.has(Feature.FP8_FNUZ) if is_fnuz else target.has(Feature.GFX1250):
        values = np.where(np.isinf(values), np.nan, values)
    return Handle(encode(values, fmt, saturate=True), dtype)


def wrapped(values: Array, dtype: Any) -> TensorHandle:
    """The low bits of integers."""
    dtype = signless(dtype)
    return Handle(values & 1 != 0 if dtype.is_bool() else values.astype(storage_of(dtype), copy=False), dtype)


def signless(dtype: Any) -> Any:
    return _SIGNLESS.get(dtype.scalar.name, dtype.scalar)


def integer_handle(value: int, dtype: Any) -> TensorHandle:
    if dtype is tl.int32 and -(1 << 31) <= value < 1 << 31:
        return Handle(np.array([value], np.int32), dtype)
    return wrapped(np.array([value % (1 << 64)], np.uint64), dtype)


def as_signed(handle: TensorHandle) -> Array:
    """An int1 that is set is -1."""
    return -handle.data.astype(np.int8) if handle.data.dtype == bool else handle.data


def as_unsigned(handle: TensorHandle) -> Array:
    return handle.data.view(_UNSIGNED[handle.data.itemsize])  # type: ignore[no-any-return]
