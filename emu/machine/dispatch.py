"""A launch of compiled code, and the schedule that it runs under."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from emu.isa.interface import LaunchShape, StateSize
from emu.machine.executable import Executable
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses, Allocation
from emu.machine.state import Geometry
from emu.targets import Target


# Like the others that each launch makes, it is never changed, but a frozen class would take longer to make.
@dataclass(unsafe_hash=True)
class TensorArgument:
    name: str
    allocation: Allocation
    address: int
    size: int  # from its first byte to its last
    element_size: int
    is_on_host: bool = False  # in memory that a real GPU could not reach
    shape: tuple[int, ...] | None = None  # without one, its elements have no gaps between them
    strides: tuple[int, ...] = ()  # in bytes


@dataclass(frozen=True)
class Schedule:
    seed: int
    threads: int
    budget: int  # instructions for one workgroup
    stepper: bool | None = None  # run every instruction on NumPy arrays, or only those that must; by default, rare ones
    addresses: Addresses = DEVICE_ADDRESSES  # the tensors that pointers may lead to


@dataclass(kw_only=True)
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
        cluster_words = code.cluster_word_count(self.cluster_size)
        shape = self.cluster_waves, self.shared_bytes, self.cluster_size
        return _geometry(self.target.wave_size, code.state_size, *shape, cluster_words)

    def residency(self) -> int:
        """How many workgroups, or clusters, the device holds at once."""
        target, code, threads = self.target, self.executable.code, self.wave_count * self.target.wave_size
        per_unit = min(
            target.threads_per_unit // threads,
            target.registers_per_unit // (threads * max(code.occupied_registers, 1)),
            target.shared_bytes // max(code.state_size.shared_bytes + self.shared_bytes, 1),
        )
        return target.compute_units * max(per_unit, 1) // self.cluster_size


@lru_cache(maxsize=256)
def _geometry(
    wave_size: int, size: StateSize, wave_count: int, shared_bytes: int, cluster_size: int, cluster_words: int
) -> Geometry:
    """Equal launches get one object, which works its offsets out once."""
    waves = wave_size, wave_count, size.scalar_words, size.vector_registers, size.scratch_bytes
    return Geometry(*waves, size.shared_bytes + shared_bytes, cluster_size, cluster_words)
