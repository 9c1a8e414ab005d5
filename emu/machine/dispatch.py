"""What the hardware sets up before a kernel's first instruction (CDNA3 manual, 3.13; CDNA5, 3.5; AMDHSA ABI)."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.control import barrier_state
from emu.isa.amdgcn.hostcall import HOSTCALL_ADDRESS
from emu.isa.amdgcn.memory.addressing import PRIVATE_DESCRIPTOR
from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, INSTRUCTION_BYTES
from emu.isa.amdgcn.parse.syntax import find_symbol
from emu.isa.wave import CLUSTER_STATUS, EXEC, JUMP_TARGET, MODE, OWN_BARRIERS, SCC, TTMP0
from emu.machine.executable import Executable
from emu.machine.memory.address_space import WINDOW_BITS, Allocation
from emu.machine.state import Geometry, GroupState, aligned
from emu.targets import Feature

ARGUMENTS_ADDRESS = 3 << WINDOW_BITS

_PACKET_BYTES = 64
_DYNAMIC_STACK_BYTES = 1024  # HIP's default
# Hidden arguments that stay zero: no offsets, no partial workgroups, no heap, queue or multi-grid data.
_ZERO_ARGUMENTS = ("global_offset", "remainder", "heap", "queue", "default_queue", "completion", "multigrid", "none")


@dataclass(frozen=True)
class TensorArgument:
    name: str
    allocation: Allocation
    address: int
    size: int  # from its first byte to its last
    element_size: int


@dataclass(frozen=True)
class Dispatch:
    executable: Executable
    grid: tuple[int, int, int]
    wave_count: int
    lds_bytes: int
    arguments: Sequence[bytes]
    tensors: Sequence[TensorArgument]
    cluster_size: int = 1  # with more than one workgroup to a cluster, the grid counts clusters

    @property
    def name(self) -> str:
        return self.executable.name

    @property
    def workgroups(self) -> int:
        """Or clusters."""
        return math.prod(self.grid)

    @property
    def cluster_waves(self) -> int:
        return self.wave_count * self.cluster_size

    @property
    def hardware_grid(self) -> tuple[int, int, int]:
        return self.grid[0] * self.cluster_size, self.grid[1], self.grid[2]

    @property
    def threads(self) -> int:
        return self.wave_count * self.executable.target.wave_size

    def program_id(self, index: int) -> tuple[int, int, int]:
        row, x = divmod(index, self.grid[0])
        return x, row % self.grid[1], row // self.grid[1]

    def geometry(self) -> Geometry:
        executable, metadata = self.executable, self.executable.assembly.metadata
        scratch = metadata.get(".private_segment_fixed_size", 0)
        scratch += _DYNAMIC_STACK_BYTES if metadata.get(".uses_dynamic_stack") else 0
        lds = self.lds_bytes + metadata.get(".group_segment_fixed_size", 0)
        shared = barrier_state.first_word(self.cluster_size) if executable.target.has(Feature.GFX12) else 0
        size = executable.target.wave_size
        return Geometry(size, self.cluster_waves, executable.vector_registers, scratch, lds, self.cluster_size, shared)

    def residency(self) -> int:
        """How many workgroups, or clusters, the device holds at once."""
        target, geometry = self.executable.target, self.geometry()
        per_unit = min(
            target.threads_per_unit // self.threads,
            target.registers_per_unit // (self.threads * self.executable.visible_registers),
            target.lds_bytes // max(geometry.lds_bytes, 1),
        )
        return target.compute_units * max(per_unit, 1) // self.cluster_size


def argument_segment(dispatch: Dispatch) -> bytearray:
    """The kernel's arguments, padded for wide loads, and then the dispatch packet."""
    metadata = dispatch.executable.assembly.metadata
    segment = bytearray(aligned(metadata.get(".kernarg_segment_size", 0)) + 64)
    slots = metadata.get(".args", [])
    explicit = [slot for slot in slots if not slot[".value_kind"].startswith("hidden_")]
    if [slot[".size"] for slot in explicit] != [len(argument) for argument in dispatch.arguments]:
        raise UnsupportedError(f"the arguments of {dispatch.executable.name} do not match its assembly")
    values = [*dispatch.arguments, *(_hidden_argument(dispatch, slot) for slot in slots[len(explicit) :])]
    for slot, value in zip(slots, values, strict=True):
        segment[slot[".offset"] : slot[".offset"] + len(value)] = value
    x, y, z = dispatch.hardware_grid
    packet = struct.pack("<6H3I", 0, 3, dispatch.threads, 1, 1, 0, x * dispatch.threads & 0xFFFFFFFF, y, z)
    return segment + packet.ljust(_PACKET_BYTES, b"\0")


def _hidden_argument(dispatch: Dispatch, slot: dict[str, str]) -> bytes:
    kind = slot[".value_kind"].removeprefix("hidden_")
    known = dict(zip(("block_count_x", "block_count_y", "block_count_z"), dispatch.hardware_grid, strict=True))
    known |= {"group_size_x": dispatch.threads, "group_size_y": 1, "group_size_z": 1, "grid_dims": 3}
    known |= {"hostcall_buffer": HOSTCALL_ADDRESS, "dynamic_lds_size": dispatch.lds_bytes}
    if kind not in known and not kind.startswith(_ZERO_ARGUMENTS):
        raise UnsupportedError(f"unknown hidden argument {kind}")
    if known.get(kind, 0) >> 8 * int(slot[".size"]):
        raise UnsupportedError(f"the hidden argument {kind} does not fit its {slot['.size']} bytes")
    return known.get(kind, 0).to_bytes(int(slot[".size"]), "little")


def first_block(dispatch: Dispatch, segment: bytearray, wave_order: Sequence[int], *unset: int) -> GroupState:
    """Registers and LDS as every workgroup finds them, apart from its program ids. `unset` is for `Block`."""
    executable, block = dispatch.executable, GroupState(dispatch.geometry(), *unset)
    scalars, user = block.scalars, _user_registers(executable, segment)
    scalars[:, : len(user)] = user
    id_slots = _id_slots(executable)
    if executable.assembly.setting("user_sgpr_private_segment_buffer"):
        # The wave's offset into scratch follows the ids. Every wave has its own scratch here, so it is 0.
        scalars[:, max([len(user) - 1, *set(id_slots) - {JUMP_TARGET}]) + 1] = 0
    scalars[:, EXEC : EXEC + executable.target.wave_size // 32] = 0xFFFFFFFF
    scalars[:, SCC:] = 0
    scalars[:, MODE] = executable.first_mode.register
    size = executable.target.wave_size
    workgroups, numbers = np.divmod(wave_order, dispatch.wave_count)
    block.vectors[:, 0] = numbers[:, None] * size + np.arange(size)
    entry = _entry(executable)
    for place, number in enumerate(wave_order):
        header = block.wave_header(place)
        header.next_instruction, header.awaited_barriers, header.number = entry, 0, number
        header.lds_offset = block.geometry.lds_offset(number // dispatch.wave_count)
    block.header.id_slots = int.from_bytes(bytes(id_slots), "little")
    if executable.target.has(Feature.GFX12):
        _start_gfx12(dispatch, block, workgroups, numbers)
    return block


def _start_gfx12(dispatch: Dispatch, block: GroupState, workgroups: np.ndarray, numbers: np.ndarray) -> None:
    """`workgroups` and `numbers` place each wave in its cluster and workgroup."""
    scalars, last = block.scalars, dispatch.cluster_size - 1
    block.header.z_in_y = 1 << 16
    scalars[:, TTMP0 + 8] = 1 << 30 | numbers << 25
    if last:
        scalars[:, TTMP0 + 6] = last << 24 | last << 12 | workgroups
        scalars[:, CLUSTER_STATUS] = workgroups << 21 | 1 << 6
    scalars[:, OWN_BARRIERS] = barrier_state.first_word(workgroups)
    barrier_state.initialise(block.shared, dispatch.cluster_size, dispatch.wave_count)


def _user_registers(executable: Executable, segment: bytearray) -> np.ndarray:
    setting = executable.assembly.setting
    if setting("user_sgpr_private_segment_size"):
        raise UnsupportedError("unknown directive .amdhsa_user_sgpr_private_segment_size")
    pointers = {
        "private_segment_buffer": PRIVATE_DESCRIPTOR,
        "dispatch_ptr": [ARGUMENTS_ADDRESS + len(segment) - _PACKET_BYTES],
        "queue_ptr": [0],
        "kernarg_segment_ptr": [ARGUMENTS_ADDRESS],
        "dispatch_id": [0],
        "flat_scratch_init": [0],
    }
    chosen = [value for name, values in pointers.items() if setting(f"user_sgpr_{name}") for value in values]
    given = np.array(chosen, np.uint64).tobytes()
    preloaded = segment[4 * setting("user_sgpr_kernarg_preload_offset") :]
    return np.frombuffer(given + preloaded[: 4 * setting("user_sgpr_kernarg_preload_length")], np.uint32)


def _id_slots(executable: Executable) -> list[int]:
    """Ids that the kernel did not ask for go to a slot that is always written before it is read."""
    setting = executable.assembly.setting
    if setting("system_sgpr_workgroup_info"):
        raise UnsupportedError("unknown directive .amdhsa_system_sgpr_workgroup_info")
    if executable.target.has(Feature.GFX12):
        return [TTMP0 + 9, TTMP0 + 7, JUMP_TARGET]
    free = iter(range(min(setting("user_sgpr_count"), 32), EXEC))
    return [next(free) if setting(f"system_sgpr_workgroup_id_{axis}") else JUMP_TARGET for axis in "xyz"]


def _entry(executable: Executable) -> int:
    assembly = executable.assembly
    entry = (find_symbol(executable.name, assembly.symbols) - CODE_ADDRESS) // INSTRUCTION_BYTES
    if not 0 <= entry < len(assembly.statements):
        raise UnsupportedError(f"{executable.name} has no instructions")
    if assembly.setting("user_sgpr_kernarg_preload_length") and executable.target.has(Feature.GFX9):
        # Firmware that preloads arguments skips the 256 bytes of code that would load them.
        return next((index for index in assembly.aligned if index > entry), entry)
    return entry
