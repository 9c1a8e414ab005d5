"""A launch of compiled code, and the schedule that it runs under."""

from collections.abc import Sequence
from dataclasses import dataclass

from emu.isa.interface import LaunchShape
from emu.machine.executable import Executable
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses, Allocation
from emu.machine.state import Geometry
from emu.targets import Target


@dataclass(frozen=True)
class TensorArgument:
    name: str
    allocation: Allocation
    address: int
    size: int  # from its first byte to its last
    element_size: int


@dataclass(frozen=True)
class Schedule:
    seed: int
    threads: int
    budget: int  # instructions for one workgroup
    stepper: bool = False  # run every instruction on NumPy arrays
    addresses: Addresses = DEVICE_ADDRESSES  # the tensors that pointers may lead to


@dataclass(frozen=True, kw_only=True)
class Dispatch(LaunchShape):
    executable: Executable
    tensors: Sequence[TensorArgument] = ()

    @property
    def name(self) -> str:
        return self.executable.name

    @property
    def target(self) -> Target:
        return self.executable.target

    def geometry(self) -> Geometry:
        code = self.executable.code
        return Geometry(
            self.target.wave_size,
            self.cluster_waves,
            code.state_size.scalar_words,
            code.state_size.vector_registers,
            code.state_size.scratch_bytes,
            code.state_size.shared_bytes + self.shared_bytes,
            self.cluster_size,
            code.cluster_word_count(self.cluster_size),
        )

    def residency(self) -> int:
        """How many workgroups, or clusters, the device holds at once."""
        target, code, threads = self.target, self.executable.code, self.wave_count * self.target.wave_size
        per_unit = min(
            target.threads_per_unit // threads,
            target.registers_per_unit // (threads * max(code.occupied_registers, 1)),
            target.shared_bytes // max(code.state_size.shared_bytes + self.shared_bytes, 1),
        )
        return target.compute_units * max(per_unit, 1) // self.cluster_size
