"""Compiles a run of statements that work on registers alone as one function, which takes a handler's place.

The definitions are the handlers' own. Here their fields are constants, and all lanes are known to be active, so a value
goes from one instruction to the next in the host's registers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.isa.interface import Declaration, Instruction, Kind, Status
from emu.machine.executors.tables import HANDLER
from emu.machine.executors.traced_wave import TracedWave, WaveShape
from emu.native.function import Function
from emu.native.lanes import Lanes, unpack_mask
from emu.native.value import Value

# Holding more than fit in the host's registers would only move them to its stack.
_HELD_VECTOR_BYTES = {"avx512f": 1280, "": 256}


def fits_in_block(declaration: Declaration) -> bool:
    return declaration.kind in (Kind.ARITHMETIC, Kind.NO_OP, Kind.BRANCH) and not declaration.is_observed


def trace_block(
    function: Function, instructions: Sequence[Instruction], shape: WaveShape, active_lanes_word: int | None
) -> None:
    wave = _BlockWave(function, instructions[0].declaration, shape)
    if active_lanes_word is not None:
        wave.require_all_lanes(active_lanes_word)
    for position, instruction in enumerate(instructions):
        wave.turn_to(position, instruction)
        wave.run(instruction.action)
    wave.go_on()


class _BlockWave(TracedWave):
    """Every write still goes to the wave's state, so the block can end at any statement."""

    def __init__(self, function: Function, declaration: Declaration, shape: WaveShape) -> None:
        super().__init__(function, declaration, shape)
        self._first_entry = self._entry
        self._fields: Sequence[int] = ()
        self._scalars: dict[tuple[int, int], Lanes] = {}  # by their first word and their size
        self._vectors: dict[int, Lanes] = {}  # the latest used last
        self._unread_stores: dict[int, int] = {}  # of vector registers; the mark of each
        held_bytes = _HELD_VECTOR_BYTES["avx512f" if "avx512f" in function.cpu_features else ""]
        self._most_vectors = held_bytes // (4 * self.size)

    def require_all_lanes(self, word: int) -> None:
        """Otherwise the handlers run instead."""
        function, every_lane = self._function, self._function.constant((1 << self.size) - 1, self.mask_type)
        with function.rarely(super().scalar(word, self.mask_type) != every_lane):
            function.pass_on(function.load(self._entry + 8 * HANDLER, np.uint64), *function.parameters)
        self._scalars[word, self.size // 8] = every_lane

    def turn_to(self, position: int, instruction: Instruction) -> None:
        self._entry = self._entry_at(self._first_entry, position)
        self._declaration, self._fields = instruction.declaration, instruction.fields

    def field(self, position: int) -> Lanes:
        return self._function.constant(self._fields[position], np.uint32)

    def leave(self, status: Status | Lanes) -> None:
        self._unread_stores.clear()
        super().leave(status)

    def _known(self, index: Lanes) -> int | None:
        """None also inside a branch or a loop, whose values are not there afterwards."""
        return None if self._function.depth else index.known if isinstance(index, Value) else int(index)

    def scalar(self, index: Lanes, dtype: Any = np.uint32) -> Lanes:
        if (word := self._known(index)) is None:
            return super().scalar(index, dtype)
        key = word, np.dtype(dtype).itemsize
        if key not in self._scalars:
            self._scalars[key] = super().scalar(index, dtype)
        return self._scalars[key].view(dtype)

    def set_scalar(self, index: Lanes, value: Lanes) -> None:
        value = self._function.lift(value)
        super().set_scalar(index, value)
        if (word := self._known(index)) is None:
            return self._scalars.clear()
        start, end = 4 * word, 4 * word + value.dtype.itemsize
        for first, size in list(self._scalars):
            if 4 * first < end and start < 4 * first + size:
                del self._scalars[first, size]
        self._scalars[word, value.dtype.itemsize] = value

    def flags(self, index: Lanes) -> Lanes:
        mask = self.scalar(index, self.mask_type)
        return (
            unpack_mask(mask)
            if mask.known is None
            else self._function.constant(unpack_mask(self.mask_type(mask.known)))
        )

    def vector(self, index: Lanes, offset: int = 0) -> Lanes:
        if (first := self._known(index)) is None:
            self._unread_stores.clear()
            return super().vector(index, offset)
        if (value := self._vectors.get(first + offset)) is None:
            self._unread_stores.pop(first + offset, None)
            value = super().vector(index, offset)
        self._hold(first + offset, value)
        return value

    def set_vector(self, index: Lanes, offset: int, value: Lanes, mask: Lanes | None) -> None:
        function = self._function
        if (first := self._known(index)) is None:
            super().set_vector(index, offset, value, mask)
            self._unread_stores.clear()
            return self._vectors.clear()
        if mask is not None and not function.lift(mask).is_all_true:
            value = np.where(mask, value, self.vector(index, offset))
        value = function.lift(value, np.uint32).broadcast(self.size)
        if first + offset in self._unread_stores:
            function.retract(self._unread_stores[first + offset])
        super().set_vector(index, offset, value, None)
        self._unread_stores[first + offset] = function.mark()
        self._hold(first + offset, value)

    def _hold(self, register: int, value: Lanes) -> None:
        self._vectors.pop(register, None)
        self._vectors[register] = value
        if len(self._vectors) > self._most_vectors:
            del self._vectors[next(iter(self._vectors))]
