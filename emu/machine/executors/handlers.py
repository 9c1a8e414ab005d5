"""Compiles an instruction's form to a native handler, by running its definition on a wave of traced values.

A handler covers the usual case. On anything else, such as an address that it cannot place, it declines before
it has changed anything, and the stepper runs the instruction or reports the fault.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emu.isa.amdgcn.decode import Instruction
from emu.isa.wave import POISON, Access, Action, Contraction, Role, Space, Status, Wave
from emu.machine.executors.contraction import trace_contraction
from emu.machine.memory.address_space import WINDOW_BITS
from emu.machine.memory.global_memory import WINDOW_COUNT, RegionRecord
from emu.machine.observers.logging_wave import observe
from emu.machine.state import SCALARS_OFFSET, VECTORS_OFFSET, GroupHeader, WaveHeader
from emu.native.compiler import Compiler
from emu.native.function import Function, Record, Variable
from emu.native.lanes import Lanes, pack_mask, trailing_zeros
from emu.native.transfer import each_address, gather, scatter

DECLINED = len(Status)
# A row is one decoded instruction: its cost, then its fields.
ROW_WORDS = 20


def compile_handler(compiler: Compiler, instruction: Instruction, wave_size: int, observes: bool = False) -> int:
    """The address of `status = handler(wave, row, workgroup)`."""

    def trace(function: Function) -> None:
        wave = TracedWave(function, wave_size)
        with np.errstate(all="ignore"):
            status = wave.observe(instruction.action) if observes else instruction.action(wave)
        function.finish(Status.NEXT if status is None else status)

    return compiler.address("observed " * observes + instruction.form, 3, trace)


def declining_handler(compiler: Compiler) -> int:
    return compiler.address("decline", 3, lambda function: function.finish(DECLINED))


class _TracedBook:
    def __init__(self, address: Lanes) -> None:
        self._address = address

    def load(self, offset: Any, dtype: Any, lanes: int | None = None) -> Any:
        return self._address.function.load(self._address + offset, dtype, lanes)

    def store(self, offset: Any, value: Any) -> None:
        self._address.function.store(self._address + offset, value)


class TracedWave(Wave):
    def __init__(self, function: Function, size: int) -> None:
        self.size = size
        self._function = function
        self._wave, self._row, group = function.parameters
        self._group = Record(GroupHeader, group)

    def observe(self, action: Action) -> Any:
        group, number = self._group, Record(WaveHeader, self._wave).number
        index = (self._row - group.rows) // (4 * ROW_WORDS)
        return observe(action, self, _TracedBook(group.ledger), index, number, group.index)

    def field(self, position: int) -> Lanes:
        return self._function.load(self._row + 4 * (position + 1), np.uint32)

    def _scalar_address(self, index: Lanes) -> Lanes:
        return self._wave + 4 * self._function.lift(index, np.uint64) + SCALARS_OFFSET

    def scalar(self, index: Lanes, dtype: Any = np.uint32) -> Lanes:
        return self._function.load(self._scalar_address(index), dtype)

    def set_scalar(self, index: Lanes, value: Lanes) -> None:
        self._function.store(self._scalar_address(index), self._function.lift(value))

    def _shared_address(self, index: Lanes) -> Lanes:
        return self._group.address + self._group.shared_offset + 4 * self._function.lift(index, np.uint64)

    def shared(self, index: Lanes) -> Lanes:
        return self._function.load(self._shared_address(index), np.uint32)

    def set_shared(self, index: Lanes, value: Lanes) -> None:
        self._function.store(self._shared_address(index), self._function.lift(value, np.uint32))

    def _vector_address(self, index: Lanes, offset: int) -> Lanes:
        return self._wave + index.astype(np.uint64) * (4 * self.size) + (VECTORS_OFFSET + 4 * self.size * offset)

    def vector(self, index: Lanes, offset: int = 0) -> Lanes:
        return self._function.load(self._vector_address(index, offset), np.uint32, self.size)

    def set_vector(self, index: Lanes, offset: int, value: Lanes, mask: Lanes | None) -> None:
        function, address = self._function, self._vector_address(index, offset)
        if mask is None:
            function.store(address, value)
            return
        is_partial = np.any(function.lift(~mask))
        with function.when(~is_partial):
            function.store(address, function.lift(value, np.uint32).broadcast(self.size))
        with function.when(is_partial):
            function.store(address, np.where(mask, value, self.vector(index, offset)))

    def unusual(self, condition: Lanes) -> bool:
        self._function.finish_if(np.any(self._function.lift(condition)), DECLINED)
        return False

    def repeat(self, condition: Callable[[], Lanes], body: Callable[[], None]) -> None:
        with self._function.loop() as leave_if:
            leave_if(~condition())
            body()

    def count(self, times: Lanes, body: Callable[[Lanes], None]) -> None:
        with self._function.counting(times) as index:
            body(index)

    def load(self, access: Access) -> list[Lanes]:
        return gather(*self._locate(access, writes=False), access.mask, access.size)

    def store(self, access: Access, words: Sequence[Lanes]) -> None:
        scatter(*self._locate(access, writes=True), access.mask, access.size, words)

    def update(self, access: Access, combine: Callable[..., Lanes], operands: Sequence[Lanes]) -> Lanes:
        function, dtype = self._function, f"u{access.size}"
        base, offsets = self._locate(access, writes=True)
        listed, found = [function.spill(operand) for operand in operands], function.stack(self.size * access.size)
        with each_address(base, offsets, access.mask) as (lane, address):
            old, position = function.load(address, dtype), lane * access.size
            function.store(address, combine(old, *(function.load(values + position, dtype) for values in listed)))
            function.store(found + position, old)
        return function.load(found, dtype, self.size)

    def load_uniform(self, address: Lanes, words: int, needed_bytes: int, role: Role) -> list[Lanes]:
        function, region = self._function, self._find_region(address)
        offset = address - region.start
        present = region.size - offset
        self.unusual(present < needed_bytes)
        source = Variable(function, region.host + offset)
        with function.when(present < 4 * words):
            padded = function.spill(np.full(words, POISON, np.uint32))
            function.copy(padded, source.get(), present)
            source.set(padded)
        return [function.load(source.get() + 4 * word, np.uint32) for word in range(words)]

    def span(self, space: Space, address: Lanes, size: Lanes, verb: str) -> Lanes:
        if space is Space.SHARED:
            self.unusual((size != 0) & (address + size > self._group.lds_bytes))
            return self._lds() + address
        host = Variable(self._function, address)
        with self._function.when(size != 0):
            region = self._find_region(address)
            self.unusual(address - region.start + size > (region.size if verb == "load" else region.writable_size))
            host.set(address - region.start + region.host)
        return host.get()

    def copy(self, destination: Lanes, source: Lanes, size: Lanes) -> None:
        self._function.copy(destination, source, size)

    def fill(self, destination: Lanes, byte: int, size: Lanes) -> None:
        with self._function.when(size != 0):
            self._function.fill(destination, byte, size)

    def _lds(self) -> Lanes:
        return self._group.address + Record(WaveHeader, self._wave).lds_offset

    def contract(self, contraction: Contraction) -> list[Lanes]:
        return trace_contraction(self._function, contraction)

    def _locate(self, access: Access, writes: bool) -> tuple[Lanes, Lanes]:
        """A host address, and each lane's offset from it."""
        if access.space is Space.GLOBAL:
            return self._function.constant(0, np.uint64), self._host_addresses(access, writes)
        group, offsets = self._group, access.addresses
        limit = group.lds_bytes if access.space is Space.SHARED else group.scratch_bytes
        self.unusual(access.mask & ((offsets > limit - access.size) | (limit < access.size)))
        if access.space is Space.SHARED:
            return self._lds(), offsets
        return self._wave + group.scratch_offset, offsets + limit * self.lane_numbers

    def _host_addresses(self, access: Access, writes: bool) -> Lanes:
        """One pass for each tensor that the lanes reach."""
        function = self._function
        pending, hosts = Variable(function, pack_mask(access.mask)), Variable(function, access.addresses)
        with function.loop() as leave_if:
            leave_if(pending.get() == 0)
            first = access.addresses[trailing_zeros(pending.get())]
            region = self._find_region(first)
            size = region.writable_size if writes else region.size
            self.unusual(first - region.start + access.size > size)
            offsets = access.addresses - region.start
            inside = offsets <= size - access.size
            hosts.set(np.where(inside, offsets + region.host, hosts.get()))
            pending.set(pending.get() & ~pack_mask(inside))
        return hosts.get()

    def _find_region(self, address: Lanes) -> Record:
        function = self._function
        window = (address >> WINDOW_BITS) & (WINDOW_COUNT - 1)
        candidate = Variable(function, function.load(self._group.regions + 8 * window, np.uint64))
        with function.loop() as leave_if:
            self.unusual(candidate.get() == 0)
            region = Record(RegionRecord, candidate.get())
            leave_if(address - region.start < region.size)
            candidate.set(region.next)
        return Record(RegionRecord, candidate.get())
