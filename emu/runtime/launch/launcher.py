"""Hands a launch to the machine, with the arguments that HIP would pass."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from triton.runtime import _allocation

from emu.checks.findings import Finding
from emu.errors import UsageError
from emu.isa.amdgcn.host_descriptors import HardwareDescriptor, decompose
from emu.machine.dispatch import Dispatch, TensorArgument
from emu.machine.executable import Executable
from emu.machine.memory.address_space import WINDOW_BITS, fixed_allocation
from emu.runtime.active import is_replaying, run_launch
from emu.runtime.launch.arguments import checked_grid, pack_argument

_SCRATCH_ADDRESSES = {"global": 8 << WINDOW_BITS, "profile": 12 << WINDOW_BITS}  # below every tensor's


class _OwnScratch(NamedTuple):
    address: int
    contents: Any


class Launcher:
    def __init__(self, executable: Executable, signature: Mapping[str, Any], metadata: Any) -> None:
        self._executable, self._metadata = executable, metadata
        self._signature = [(str(name), kind) for name, kind in signature.items()]

    def __call__(self, grid: Any, stream: Any, args: Sequence[Any], findings: Sequence[Finding] = ()) -> None:
        metadata = self._metadata
        grid = checked_grid(self._executable.name, grid, self._executable.target, metadata)
        if len(args) != len(self._signature):
            raise UsageError(f"{self._executable.name} takes {len(self._signature)} arguments, not {len(args)}")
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
            self._executable, grid, metadata.num_warps, metadata.shared, arguments, tensors, metadata.num_ctas
        )
        if metadata.launch_cooperative_grid and dispatch.workgroups > dispatch.residency():
            raise UsageError(
                f"too many blocks in cooperative launch: {dispatch.workgroups}, where {dispatch.residency()} fit"
            )
        if dispatch.workgroups:
            run_launch(dispatch, findings)

    def _pack(self, position: int, name: str, kind: str, value: Any, tensors: list[TensorArgument]) -> bytes:
        if isinstance(value, _OwnScratch):
            value = TensorArgument(name, fixed_allocation(*value), value.address, len(value.contents), 1)
        if not isinstance(value, HardwareDescriptor):
            return pack_argument(name, kind, value, tensors)
        address = int.from_bytes(pack_argument(name, "*", value.source.base, tensors), "little")
        # Older releases of Triton pass only the first groups.
        size = self._executable.assembly.metadata[".args"][position][".size"]
        return value.encode(address, self._metadata.num_warps)[:size]

    def _scratch(self, use: str, workgroups: int, stream: Any) -> Any:
        size = workgroups * (getattr(self._metadata, f"{use}_scratch_size", 0) or 0)
        if not size:
            return None
        if use == "profile" or is_replaying():
            return _OwnScratch(_SCRATCH_ADDRESSES[use], np.zeros(size, np.int8))
        return _allocation._allocator.get()(size, self._metadata.global_scratch_align, stream)


def _flatten(name: str, kind: Any, value: Any, layouts: Iterator[Any]) -> Iterator[tuple[str, str, Any]]:
    if isinstance(kind, tuple):
        for position, (item_kind, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flatten(f"{name}[{position}]", item_kind, item, layouts)
    elif kind.startswith("tensordesc"):
        yield from ((name, *part) for part in decompose(value, next(layouts, None)))
    elif kind != "constexpr":
        yield name, kind, value
