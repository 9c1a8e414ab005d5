"""Compiles an instruction's form to a native handler, by running its definition on a wave of traced values.

A handler covers the usual case. On anything else, such as an address that it cannot place, it declines before
it has changed anything, and the stepper runs the instruction or reports the fault.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emu.isa.interface import (
    POISON,
    WINDOW_BITS,
    Access,
    Action,
    Contraction,
    Declaration,
    Instruction,
    Role,
    Space,
    Status,
)
from emu.machine.executors.contraction import trace_contraction
from emu.machine.executors.declared_wave import DeclaredWave
from emu.machine.memory.global_memory import WINDOW_COUNT, RegionRecord
from emu.machine.observers.logging_wave import run_logged
from emu.machine.state import SCALARS_OFFSET, GroupHeader, WaveHeader, vectors_offset
from emu.native.compiler import Compiler
from emu.native.function import Function, Record, Variable
from emu.native.lanes import Lanes, pack_mask, trailing_zeros
from emu.native.transfer import each_address, gather, scatter

DECLINED = len(Status)
# A row is one decoded instruction, as uint32: its cost, its index, and then its fields.
ROW_COST, _ROW_INDEX, _ROW_FIELDS = 0, 4, 8  # byte offsets


def row_of(index: int, cost: int = 0, fields: Sequence[int] = ()) -> tuple[int, ...]:
    return cost, index, *fields


def compile_handler(
    compiler: Compiler, instruction: Instruction, wave_size: int, scalar_words: int, observes: bool = False
) -> int:
    """The address of `status = handler(wave, row, workgroup)`."""
    logs = observes and instruction.declaration.is_observed

    def trace(function: Function) -> None:
        wave = TracedWave(function, instruction.declaration, wave_size, scalar_words)
        with np.errstate(all="ignore"):
            status = wave.run_logged(instruction.action) if logs else instruction.action(wave)
        function.finish(Status.NEXT if status is None else status)

    return compiler.address(f"{logs} {wave_size} {scalar_words} {instruction.form}", 3, trace)


def declining_handler(compiler: Compiler) -> int:
    return compiler.address("decline", 3, lambda function: function.finish(DECLINED))


class _TracedBook:
    def __init__(self, address: Lanes) -> None:
        self._address = address

    def load(self, offset: Any, dtype: Any, lanes: int | None = None) -> Any:
        return self._address.function.load(self._address + offset, dtype, lanes)

    def store(self, offset: Any, value: Any) -> None:
        self._address.function.store(self._address + offset, value)


class TracedWave(DeclaredWave):
    def __init__(self, function: Function, declaration: Declaration, size: int, scalar_words: int) -> None:
        super().__init__(size, declaration)
        self._function, self._vectors_offset = function, vectors_offset(scalar_words)
        self._wave, self._row, group = function.parameters
        self._header, self._group = Record(WaveHeader, self._wave), Record(GroupHeader, group)

    def run_logged(self, action: Action) -> Any:
        index = self._function.load(self._row + _ROW_INDEX, np.uint32).astype(np.uint64)
        return run_logged(action, self, _TracedBook(self._group.ledger), index, self._header.number, self._group.index)

    def field(self, position: int) -> Lanes:
        return self._function.load(self._row + (_ROW_FIELDS + 4 * position), np.uint32)

    def _scalar_address(self, index: Lanes) -> Lanes:
        return self._wave + 4 * self._function.lift(index, np.uint64) + SCALARS_OFFSET

    def scalar(self, index: Lanes, dtype: Any = np.uint32) -> Lanes:
        return self._function.load(self._scalar_address(index), dtype)

    def set_scalar(self, index: Lanes, value: Lanes) -> None:
        self._function.store(self._scalar_address(index), self._function.lift(value))

    def _cluster_word_address(self, index: Lanes) -> Lanes:
        return self._group.address + self._group.cluster_words_offset + 4 * self._function.lift(index, np.uint64)

    def cluster_word(self, index: Lanes) -> Lanes:
        return self._function.load(self._cluster_word_address(index), np.uint32)

    def set_cluster_word(self, index: Lanes, value: Lanes) -> None:
        self._function.store(self._cluster_word_address(index), self._function.lift(value, np.uint32))

    def _vector_address(self, index: Lanes, offset: int) -> Lanes:
        first = self._function.lift(index, np.uint64) * (4 * self.size)
        return self._wave + first + (self._vectors_offset + 4 * self.size * offset)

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

    def jump(self, index: Lanes) -> None:
        self._header.jump_target = index

    def set_mode(self, mode: Lanes) -> None:
        self._header.mode = mode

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
        self._require_declared(Space.GLOBAL)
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
        self._require_declared(space)
        if space is Space.SHARED:
            self.unusual((size != 0) & (address + size > self._group.shared_bytes))
            return self._shared_memory() + address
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

    def _shared_memory(self) -> Lanes:
        return self._group.address + self._header.shared_offset

    def contract(self, contraction: Contraction) -> list[Lanes]:
        return trace_contraction(self._function, contraction)

    def _locate(self, access: Access, writes: bool) -> tuple[Lanes, Lanes]:
        """A host address, and each lane's offset from it."""
        self._require_declared(access.space)
        if access.space is Space.GLOBAL:
            return self._function.constant(0, np.uint64), self._host_addresses(access, writes)
        group, offsets = self._group, access.addresses
        limit = group.shared_bytes if access.space is Space.SHARED else group.scratch_bytes
        self.unusual(access.mask & ((offsets > limit - access.size) | (limit < access.size)))
        if access.space is Space.SHARED:
            return self._shared_memory(), offsets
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
