"""Packs a launch's arguments as HIP would, and hands them to the machine."""

import math
import operator
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from triton.runtime import _allocation

from emu.errors import UnsupportedError, UsageError
from emu.machine.dispatch import Dispatch, TensorArgument
from emu.machine.program import Program
from emu.runtime.active import active_options, run_launch
from emu.runtime.arrays import array_argument
from emu.runtime.host_descriptors import HardwareDescriptor, decompose
from emu.targets import Feature

_MAX_THREADS_PER_AXIS = (1 << 32) - 1
_MAX_PACKED_ID = 1 << 16  # gfx12 holds the y and z ids in one register


class Launcher:
    def __init__(self, program: Program, source: Any, metadata: Any) -> None:
        self._program, self._metadata = program, metadata
        self._signature = [(str(name), kind) for name, kind in source.signature.items()]

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: Any,
        function: Any,
        packed: Any,
        details: Any,
        on_enter: Any,
        on_exit: Any,
        *args: Any,
    ) -> None:
        target, metadata = active_options().target, self._metadata
        if target != self._program.target:
            raise UsageError(f"{self._program.name} was compiled for {self._program.target.name}, not {target.name}")
        grid = (operator.index(x), operator.index(y), operator.index(z))
        if (
            min(grid) < 0
            or max(grid[0] * metadata.num_ctas * metadata.num_warps * target.wave_size, *grid) > _MAX_THREADS_PER_AXIS
            or (target.has(Feature.GFX12) and max(grid[1:]) > _MAX_PACKED_ID)
            or math.prod(grid) >> 62
        ):
            raise UsageError(f"invalid grid {grid} for {self._program.name}")
        if len(args) != len(self._signature):
            raise UsageError(f"{self._program.name} takes {len(self._signature)} arguments, not {len(args)}")
        layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
        flat = [
            item
            for (name, kind), value in zip(self._signature, args, strict=True)
            for item in _flatten(name, kind, value, layouts)
        ]
        flat += [
            (f"{use} scratch", "*i8", self._scratch(use, math.prod(grid), stream)) for use in ("global", "profile")
        ]
        tensors: list[TensorArgument] = []
        arguments = [self._pack(position, *item, tensors) for position, item in enumerate(flat)]
        dispatch = Dispatch(
            self._program, grid, metadata.num_warps, metadata.shared, arguments, tensors, metadata.num_ctas
        )
        if metadata.launch_cooperative_grid and dispatch.workgroups > dispatch.residency():
            raise UsageError(
                f"too many blocks in cooperative launch: {dispatch.workgroups}, where {dispatch.residency()} fit"
            )
        if on_enter is not None:
            on_enter(details)
        if dispatch.workgroups:
            run_launch(dispatch)
        if on_exit is not None:
            on_exit(details)

    def _pack(self, position: int, name: str, kind: str, value: Any, tensors: list[TensorArgument]) -> bytes:
        if not isinstance(value, HardwareDescriptor):
            return _pack(name, kind, value, tensors)
        address = int.from_bytes(_pack(name, "*", value.source.base, tensors), "little")
        # Older releases of Triton pass only the first groups.
        size = self._program.assembly.metadata[".args"][position][".size"]
        return value.encode(address, self._metadata.num_warps)[:size]

    def _scratch(self, use: str, workgroups: int, stream: Any) -> Any:
        size = workgroups * (getattr(self._metadata, f"{use}_scratch_size", 0) or 0)
        if not size:
            return None
        if use == "profile":
            return np.zeros(size, np.int8)
        return _allocation._allocator.get()(size, self._metadata.global_scratch_align, stream)


def _flatten(name: str, kind: Any, value: Any, layouts: Iterator[Any]) -> Iterator[tuple[str, str, Any]]:
    if isinstance(kind, tuple):
        for position, (item_kind, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flatten(f"{name}[{position}]", item_kind, item, layouts)
    elif kind.startswith("tensordesc"):
        yield from ((name, *part) for part in decompose(value, next(layouts, None)))
    elif kind != "constexpr":
        yield name, kind, value


def _pack(name: str, kind: str, value: Any, tensors: list[TensorArgument]) -> bytes:
    if kind.startswith("*"):
        tensor = find_tensor(name, value)
        tensors += [tensor] if tensor else []
        return (tensor.address if tensor else _raw_pointer(name, value)).to_bytes(8, "little")
    if kind in ("fp16", "fp64"):
        return struct.pack("<e" if kind == "fp16" else "<d", value)
    if kind in ("fp32", "f32", "bf16"):
        with np.errstate(over="ignore"):
            single = np.float32(value).tobytes()
        # Triton's own launcher truncates to bf16.
        return single[2:] if kind == "bf16" else single
    if integer := re.fullmatch(r"[iu](1|8|16|32|64)", kind):
        size = max(int(integer[1]) // 8, 1)
        return (operator.index(value) % 256**size).to_bytes(size, "little")
    raise UnsupportedError(f"argument {name} has type {kind}, which cannot be passed")


def find_tensor(name: str, value: Any) -> TensorArgument | None:
    torch = sys.modules.get("torch")
    # `triton.reinterpret` and similar wrappers keep the tensor as their base.
    for candidate in (value, getattr(value, "base", None)):
        if isinstance(candidate, np.ndarray):
            return array_argument(name, candidate)
        if torch is not None and isinstance(candidate, torch.Tensor):
            from emu.runtime.torch_device.placement import tensor_argument

            return tensor_argument(name, candidate)
    return None


def _raw_pointer(name: str, value: Any) -> int:
    address = value.data_ptr() if hasattr(value, "data_ptr") else 0 if value is None else value
    if not isinstance(address, int):
        raise UsageError(f"argument {name} must be a tensor, an array or an address, not {type(value).__name__}")
    return address % (1 << 64)
