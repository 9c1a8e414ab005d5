"""Follows EXEC far enough to tell where all lanes are active, and where no lane becomes active."""

import re
from typing import NamedTuple

from emu.isa.amdgcn.registers import EXEC
from emu.isa.interface import Instruction, Statement

_OPERATION = re.compile(r"s_(mov|and|or|xor|andn2)(_saveexec)?_b(32|64)")
_ALL_ONES = -1  # stands for that constant among the numbers of registers


class Masks(NamedTuple):
    """The first scalar word of each lane mask that is known."""

    full: frozenset[int]  # it has all lanes
    rest: frozenset[int] = frozenset()  # it has all that EXEC lacks

    def common(self, other: "Masks") -> "Masks":
        return Masks(self.full & other.full, (self.rest | self.full) & (other.rest | other.full))


AT_START = Masks(frozenset({EXEC, _ALL_ONES}))


class MaskChange:
    """What one instruction does to the masks."""

    def __init__(self, statement: Statement, instruction: Instruction, wave_size: int) -> None:
        width, name = wave_size // 32, instruction.declaration.name
        # A mask is lost if any of its words is written.
        self._lost = frozenset(
            first
            for item in instruction.writes
            if not item.is_per_lane
            for first in range(max(item.first - width + 1, 0), item.first + item.length)
        )
        self._operation, self._saves = "", False
        self._result, self._sources = 0, list[int]()
        named = [item.first for item in instruction.registers if item.is_named]
        texts = statement.operands.split(",")
        if (match := _OPERATION.fullmatch(name)) and int(match[3]) == wave_size and len(named) == len(texts):
            self._operation, self._saves = match[1], bool(match[2])
            self._result, *self._sources = (
                _ALL_ONES if text.strip() == "-1" else first for first, text in zip(named, texts, strict=True)
            )
            self._sources += [EXEC] * self._saves
        only_clears = (
            name.startswith("v_cmpx_")
            or (self._operation == "and" and EXEC in self._sources)
            or (self._operation == "andn2" and self._sources[0] == EXEC)
        )
        self.may_add_lanes = EXEC in self._lost and not (only_clears and (self._result, self._saves) != (EXEC, True))

    def after(self, before: Masks) -> Masks:
        if not self._lost:
            return before
        full = before.full - self._lost
        rest = frozenset() if EXEC in self._lost else before.rest - self._lost
        if self._saves and self._result != EXEC:
            full |= {EXEC} if self._gives_all_lanes(before) else set()
            full |= {self._result} if EXEC in before.full else set()
            # The `else` of a branch: the new EXEC is all that the old one lacked.
            is_else = self._operation == "andn2" and self._sources[0] in before.rest | before.full
            rest |= {self._result} if is_else else set()
        elif not self._saves and self._gives_all_lanes(before):
            full |= {self._result}
        elif not self._saves and self._operation == "xor" and EXEC in self._sources:
            other = self._sources[self._sources[0] == EXEC]
            if self._result != EXEC and other in before.full:
                rest |= {self._result}
            elif self._result == EXEC and other != EXEC and EXEC in before.full:
                rest |= {other}
        return Masks(full, rest)

    def _gives_all_lanes(self, before: Masks) -> bool:
        if self._operation not in ("mov", "or"):
            return False
        is_rejoined = EXEC in self._sources and not before.rest.isdisjoint(self._sources)
        return is_rejoined or not before.full.isdisjoint(self._sources)
