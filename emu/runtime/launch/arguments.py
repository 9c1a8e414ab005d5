"""A launch's grid and arguments, checked and packed as Triton's own launcher would."""

import math
import operator
import struct
import sys
import warnings
from collections.abc import Callable, Sized
from functools import lru_cache
from typing import Any

import numpy as np

from emu.errors import UnsupportedError, UsageError
from emu.machine.dispatch import TensorArgument
from emu.runtime.launch.arrays import array_argument
from emu.targets import Feature, Target

_HIP_THREADS_PER_AXIS = (1 << 32) - 1
# What CUDA enforces and HIP's maxGridSize states.
_STATED_GRID = ((1 << 31) - 1, (1 << 16) - 1, (1 << 16) - 1)
_PACKED_IDS = 1 << 16  # gfx12 holds the y and z ids in one register
_SURELY_ALLOWED = (1 << 16) - 1  # along each axis of any target, even in clusters of 16 workgroups of 1024 threads
_INTEGER_BYTES = {f"{sign}{bits}": max(bits // 8, 1) for sign in "iu" for bits in (1, 8, 16, 32, 64)}
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def checked_grid(kernel: str, given: tuple[Any, Any, Any], target: Target, metadata: Any) -> tuple[int, int, int]:
    x, y, z = grid = (operator.index(given[0]), operator.index(given[1]), operator.index(given[2]))
    if 0 <= x <= _SURELY_ALLOWED and 0 <= y <= _SURELY_ALLOWED and 0 <= z <= _SURELY_ALLOWED:
        return grid
    limits = _largest_grid(target, metadata)
    if any(not 0 <= size <= limit for size, limit in zip(grid, limits, strict=True)) or math.prod(grid) >> 62:
        raise UsageError(f"invalid grid {grid} for {kernel}; on {target.name} its axes may reach {limits}")
    if x and y and z and max(y, z) > _STATED_GRID[1]:
        warnings.warn(
            f"the grid of {kernel} has more than {_STATED_GRID[1]} programs along y or z, which is the limit that HIP "
            f"states. {target.name} may run it, but other GPUs refuse it; put the long axis first",
            stacklevel=1,
        )
    return grid


def _largest_grid(target: Target, metadata: Any) -> tuple[int, int, int]:
    """In programs, each of which is `num_ctas` workgroups along x."""
    if target.has(Feature.NVIDIA):
        return _STATED_GRID[0] // metadata.num_ctas, _STATED_GRID[1], _STATED_GRID[2]
    others = _PACKED_IDS if target.has(Feature.GFX12) else _HIP_THREADS_PER_AXIS
    return _HIP_THREADS_PER_AXIS // (metadata.num_ctas * metadata.num_warps * target.wave_size), others, others


def require_count(kernel: str, signature: Sized, arguments: Sized) -> None:
    if len(arguments) != len(signature):
        raise UsageError(f"{kernel} takes {len(signature)} arguments, not {len(arguments)}")


def pack_argument(name: str, kind: str, value: Any, tensors: list[TensorArgument]) -> bytes:
    if kind[0] == "*":
        if tensor := find_tensor(name, value):
            tensors.append(tensor)
        return (tensor.address if tensor else _raw_pointer(name, value)).to_bytes(8, "little")
    if size := _INTEGER_BYTES.get(kind):
        return (operator.index(value) % (1 << 8 * size)).to_bytes(size, "little")
    if kind in ("fp16", "fp64"):
        return struct.pack("<e" if kind == "fp16" else "<d", value)
    if kind in ("fp32", "f32", "bf16"):
        # Triton's own launcher truncates to bf16.
        return _single(value)[2:] if kind == "bf16" else _single(value)
    raise UnsupportedError(f"argument {name} has type {kind}, which cannot be passed")


def _single(value: Any) -> bytes:
    if type(value) is float and abs(value) <= _LARGEST_SINGLE:
        return struct.pack("<f", value)
    with np.errstate(over="ignore"):
        return np.float32(value).tobytes()


def find_tensor(name: str, value: Any) -> TensorArgument | None:
    if reader := _reader_for(value.__class__):
        return reader(name, value)
    # `triton.reinterpret` and similar wrappers keep the tensor as their base.
    base: Any = getattr(value, "base", None)
    return reader(name, base) if (reader := _reader_for(base.__class__)) else None


@lru_cache
def _reader_for(kind: Any) -> Callable[[str, Any], TensorArgument] | None:
    if issubclass(kind, TensorArgument):
        return lambda name, tensor: tensor
    if issubclass(kind, np.ndarray):
        return array_argument
    if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
        from emu.runtime.torch.placement import tensor_argument

        return tensor_argument
    return None


def _raw_pointer(name: str, value: Any) -> int:
    address = value.data_ptr() if hasattr(value, "data_ptr") else 0 if value is None else value
    if not isinstance(address, int):
        raise UsageError(f"argument {name} must be a tensor, an array or an address, not {type(value).__name__}")
    return address % (1 << 64)
