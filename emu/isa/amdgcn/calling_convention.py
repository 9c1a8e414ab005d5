"""What the hardware sets up before a kernel's first instruction (CDNA3 manual, 3.13; CDNA5, 3.5; AMDHSA ABI)."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.control import barrier_state
from emu.isa.amdgcn.hostcall import HOSTCALL_ADDRESS, Hostcall
from emu.isa.amdgcn.memory.addressing import PRIVATE_DESCRIPTOR
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.assembly import DATA_ADDRESS, Assembly, index_at
from emu.isa.amdgcn.parse.syntax import find_symbol
from emu.isa.amdgcn.registers import CLUSTER_STATUS, EXEC, MODE, OWN_BARRIERS, SCC, TTMP0
from emu.isa.interface import WINDOW_BITS, FreshWaves, IdPlace, LaunchShape, OwnMemory, Start
from emu.targets import Feature, Target

ARGUMENTS_ADDRESS = 3 << WINDOW_BITS

_PACKET, _PACKET_BYTES = struct.Struct("<6H3I"), 64
_PADDING_BYTES = 64  # the widest scalar load may start at the last word
# Hidden arguments that stay zero: no offsets, no partial workgroups, no heap, queue or multi-grid data.
_ZERO_ARGUMENTS = ("global_offset", "remainder", "heap", "queue", "default_queue", "completion", "multigrid", "none")


class CallingConvention:
    """Of one kernel. It reads the directives once, for all launches."""

    def __init__(self, name: str, assembly: Assembly, target: Target) -> None:
        setting = assembly.setting
        if setting("user_sgpr_private_segment_size"):
            raise UnsupportedError("unknown directive .amdhsa_user_sgpr_private_segment_size")
        self._name, self._target, self._packet_offset = name, target, _packet_offset(assembly.metadata)
        slots = assembly.metadata.get(".args", [])
        self._places = [slice(slot[".offset"], slot[".offset"] + slot[".size"]) for slot in slots]
        self._sizes = [slot[".size"] for slot in slots if not slot[".value_kind"].startswith("hidden_")]
        self._hidden = [
            (slot[".value_kind"].removeprefix("hidden_"), slot[".size"]) for slot in slots[len(self._sizes) :]
        ]
        self._id_places, self._entry = _id_places(assembly, target), _entry(name, assembly, target)
        self._mode, self._pointers = Mode.at_start(assembly, target), _user_pointers(assembly)
        first_preloaded = setting("user_sgpr_kernarg_preload_offset")
        self._preloaded = slice(first_preloaded, first_preloaded + setting("user_sgpr_kernarg_preload_length"))
        self._gets_scratch_offset = bool(setting("user_sgpr_private_segment_buffer"))
        self._constants = OwnMemory(DATA_ADDRESS, np.frombuffer(assembly.data + bytes(_PADDING_BYTES), np.uint8))

    def start(self, shape: LaunchShape, waves: FreshWaves, host: Hostcall | None) -> Start:
        scalars, size = waves.scalars, self._target.wave_size
        segment = bytearray(self._packet_offset + _PACKET_BYTES)
        pointers, preloaded = (
            np.frombuffer(self._pointers, np.uint32),
            np.frombuffer(segment, np.uint32)[self._preloaded],
        )
        user_words = len(pointers) + len(preloaded)
        scalars[:, : len(pointers)] = pointers
        argument_words = scalars[:, len(pointers) : user_words]

        def renew(launch: LaunchShape) -> None:
            self._fill_segment(segment, launch)
            argument_words[...] = preloaded

        renew(shape)
        if self._gets_scratch_offset:
            # It follows the ids. Every wave has its own scratch here, so it is 0.
            last_used = max([user_words - 1, *(place.scalar_word for place in self._id_places if place)])
            scalars[:, last_used + 1] = 0
        scalars[:, EXEC : EXEC + size // 32] = 0xFFFFFFFF
        scalars[:, SCC:] = 0
        scalars[:, MODE] = self._mode.register
        workgroups, numbers = np.divmod(waves.numbers, shape.wave_count)
        waves.vectors[:, 0] = numbers[:, None] * size + np.arange(size)
        if self._target.has(Feature.GFX12):
            _start_gfx12(shape, waves, workgroups, numbers)
        memories = [OwnMemory(ARGUMENTS_ADDRESS, np.frombuffer(segment, np.uint8)), self._constants]
        if host:
            memories.append(OwnMemory(HOSTCALL_ADDRESS, host.words.view(np.uint8), is_writable=True))
        return Start(self._entry, self._id_places, memories, host, None if host else renew)

    def _fill_segment(self, segment: bytearray, shape: LaunchShape) -> None:
        """With the kernel's arguments, padded for wide loads, and then the dispatch packet."""
        if self._sizes != list(map(len, shape.arguments)):
            raise UnsupportedError(f"the arguments of {self._name} do not match its assembly")
        values, threads = shape.arguments, shape.wave_count * self._target.wave_size
        if self._hidden:
            values = [*values, *_hidden_arguments(shape, threads, self._hidden)]
        for place, value in zip(self._places, values, strict=True):
            segment[place] = value
        x, y, z = _hardware_grid(shape)
        _PACKET.pack_into(segment, self._packet_offset, 0, 3, threads, 1, 1, 0, (x * threads) & 0xFFFFFFFF, y, z)


def _packet_offset(metadata: dict[str, Any]) -> int:
    size = int(metadata.get(".kernarg_segment_size", 0))
    return size + (-size % _PACKET_BYTES) + _PADDING_BYTES


def _hardware_grid(shape: LaunchShape) -> tuple[int, int, int]:
    return shape.grid[0] * shape.cluster_size, shape.grid[1], shape.grid[2]


def _hidden_arguments(shape: LaunchShape, threads: int, slots: list[tuple[str, int]]) -> Iterator[bytes]:
    """For the kind and the size of each."""
    known = dict(zip(("block_count_x", "block_count_y", "block_count_z"), _hardware_grid(shape), strict=True))
    known |= {"group_size_x": threads, "group_size_y": 1, "group_size_z": 1, "grid_dims": 3}
    known |= {"hostcall_buffer": HOSTCALL_ADDRESS, "dynamic_lds_size": shape.shared_bytes}
    for kind, size in slots:
        if kind not in known and not kind.startswith(_ZERO_ARGUMENTS):
            raise UnsupportedError(f"unknown hidden argument {kind}")
        if known.get(kind, 0) >> (8 * size):
            raise UnsupportedError(f"the hidden argument {kind} does not fit its {size} bytes")
        yield known.get(kind, 0).to_bytes(size, "little")


def _start_gfx12(shape: LaunchShape, waves: FreshWaves, workgroups: np.ndarray, numbers: np.ndarray) -> None:
    """`workgroups` and `numbers` place each wave in its cluster and workgroup."""
    scalars, last = waves.scalars, shape.cluster_size - 1
    scalars[:, TTMP0 + 8] = (1 << 30) | (numbers << 25)
    if last:
        scalars[:, TTMP0 + 6] = (last << 24) | (last << 12) | workgroups
        scalars[:, CLUSTER_STATUS] = (workgroups << 21) | (1 << 6)
    scalars[:, OWN_BARRIERS] = barrier_state.first_word(workgroups)
    barrier_state.initialise(waves.cluster_words, shape.cluster_size, shape.wave_count)


def _user_pointers(assembly: Assembly) -> bytes:
    """What the first SGPRs hold, before any preloaded arguments."""
    setting = assembly.setting
    pointers = {
        "private_segment_buffer": PRIVATE_DESCRIPTOR,
        "dispatch_ptr": [ARGUMENTS_ADDRESS + _packet_offset(assembly.metadata)],
        "queue_ptr": [0],
        "kernarg_segment_ptr": [ARGUMENTS_ADDRESS],
        "dispatch_id": [0],
        "flat_scratch_init": [0],
    }
    chosen = [value for name, values in pointers.items() if setting(f"user_sgpr_{name}") for value in values]
    return np.array(chosen, np.uint64).tobytes()


def _id_places(assembly: Assembly, target: Target) -> list[IdPlace | None]:
    setting = assembly.setting
    if setting("system_sgpr_workgroup_info"):
        raise UnsupportedError("unknown directive .amdhsa_system_sgpr_workgroup_info")
    if target.has(Feature.GFX12):
        return [IdPlace(TTMP0 + 9), IdPlace(TTMP0 + 7), IdPlace(TTMP0 + 7, lowest_bit=16)]
    free = iter(range(min(setting("user_sgpr_count"), 32), EXEC))
    return [IdPlace(next(free)) if setting(f"system_sgpr_workgroup_id_{axis}") else None for axis in "xyz"]


def _entry(name: str, assembly: Assembly, target: Target) -> int:
    entry = index_at(find_symbol(name, assembly.symbols))
    if not 0 <= entry < len(assembly.statements):
        raise UnsupportedError(f"{name} has no instructions")
    if assembly.setting("user_sgpr_kernarg_preload_length") and target.has(Feature.GFX9):
        # Firmware that preloads arguments skips the 256 bytes of code that would load them.
        return next((index for index in assembly.aligned if index > entry), entry)
    return entry
