"""Breakpoints, as the machine sees them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emu.isa.interface import Kind, Status, Words
from emu.machine.dispatch import Dispatch
from emu.machine.state import GroupState


@dataclass(frozen=True)
class Pause:
    """A wave that is about to run an instruction, while all others stand still."""

    dispatch: Dispatch
    state: GroupState
    place: int
    execute: Callable[[], Status]  # runs that instruction, and does nothing else
    count: Callable[[int], None]

    @property
    def index(self) -> int:
        return int(self.state.wave_header(self.place).next_instruction)

    @property
    def number(self) -> int:
        return int(self.state.wave_header(self.place).number)

    @property
    def scalars(self) -> Words:
        return self.state.scalars[self.place]

    @property
    def vectors(self) -> Words:
        return self.state.vectors[self.place]

    @property
    def shared_memory(self) -> NDArray[np.uint8]:
        return self.state.shared_memory(self.place)

    def step(self) -> bool:
        """False, with nothing done, if the instruction involves the other waves."""
        index, executable = self.index, self.dispatch.executable
        if index >= len(executable.statements) or executable.declaration(index).kind in (Kind.BARRIER, Kind.END):
            return False
        if (status := self.execute()) == Status.BLOCKED:
            return False
        self.count(index)
        header = self.state.wave_header(self.place)
        header.next_instruction = header.jump_target if status == Status.JUMP else index + 1
        return True


@dataclass(frozen=True)
class Stop:
    indices: frozenset[int]  # of statements
    on_pause: Callable[[Pause], None]
