"""Breakpoints, as the machine sees them."""

from collections.abc import Callable
from dataclasses import dataclass

from emu.isa.wave import JUMP_TARGET, Status
from emu.machine.dispatch import Dispatch
from emu.machine.state import GroupState


@dataclass(frozen=True)
class Pause:
    """A wave that is about to run an instruction, while all others stand still."""

    dispatch: Dispatch
    block: GroupState
    place: int
    execute: Callable[[], Status]  # runs that instruction, and does nothing else
    count: Callable[[int], None]

    @property
    def index(self) -> int:
        return int(self.block.wave_header(self.place).next_instruction)

    @property
    def number(self) -> int:
        return int(self.block.wave_header(self.place).number)

    def step(self) -> bool:
        """False, with nothing done, if the instruction involves the other waves."""
        index, statements = self.index, self.dispatch.executable.statements
        if index >= len(statements) or statements[index].mnemonic.startswith(("s_barrier", "s_endpgm")):
            return False
        if (status := self.execute()) == Status.BLOCKED:
            return False
        self.count(index)
        following = int(self.block.scalars[self.place, JUMP_TARGET]) if status == Status.JUMP else index + 1
        self.block.wave_header(self.place).next_instruction = following
        return True


@dataclass(frozen=True)
class Stop:
    indices: frozenset[int]  # of statements
    on_pause: Callable[[Pause], None]
