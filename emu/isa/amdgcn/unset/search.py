"""Follows unset data along every path through the statements that have run, until it reaches something that counts."""

import heapq
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from emu.isa.amdgcn.registers import EXEC, SCALAR_WORDS, SCC
from emu.isa.amdgcn.unset import masks
from emu.isa.amdgcn.unset.flows import Flow, finer_flows
from emu.isa.amdgcn.unset.halves import SCALARS, Numbering, halves_of_words, halves_where
from emu.isa.amdgcn.unset.kept import kept_halves
from emu.isa.amdgcn.unset.masks import MaskChange, Masks
from emu.isa.interface import POISON, FreshWaves, Instruction, Kind, Shuffle, Start, Statement

# EXEC, and the hardware's state after SCC.
_CONTROLS = halves_of_words(EXEC, 2) | halves_of_words(SCC + 1, SCALAR_WORDS - SCC - 1)


class _State(NamedTuple):
    """What may be unset, or may come from something that is."""

    anywhere: int  # halves, in any lane
    active: int  # those of them where the lane may be an active one
    masks: Masks
    set_lanes: frozenset[tuple[int, int]] = frozenset()  # a register and a lane, where a scalar has been put aside

    def merged(self, other: "_State") -> "_State":
        halves = self.anywhere | other.anywhere, self.active | other.active
        return _State(*halves, self.masks.common(other.masks), self.set_lanes & other.set_lanes)


class _Step:
    def __init__(self, statement: Statement, instruction: Instruction, numbering: Numbering, wave_size: int) -> None:
        self._instruction, self._numbering, self._wave_size = instruction, numbering, wave_size
        declaration, reads = instruction.declaration, instruction.reads
        self._read, self._written = numbering.halves(reads), numbering.halves(instruction.writes)
        self._finer_flows = finer_flows(statement, instruction, numbering)
        self._mask_change = MaskChange(statement, instruction, wave_size)
        is_masked = any(item.first == EXEC and not item.is_named for item in reads)
        self._moves_lanes = declaration.shuffle is Shuffle.LANES
        self._reads_own_lane = is_masked and not self._moves_lanes and declaration.name != "v_readfirstlane_b32"
        only_computes = declaration.kind in (Kind.ARITHMETIC, Kind.MATRIX) and self._written
        # A permutation faults on a bad size of group.
        self._may_pass_unset_on = only_computes and not declaration.name.startswith("v_permlane_")
        self._lane: tuple[int, int] | None = None
        lane = statement.operands.rpartition(",")[2].strip()
        if declaration.name in ("v_readlane_b32", "v_writelane_b32") and lane.isdecimal():
            vector = next(item for item in instruction.registers if item.is_per_lane)
            self._lane = numbering.first_word(vector), int(lane) % wave_size

    @cached_property
    def _kept(self) -> int:
        return 0 if self._finer_flows else kept_halves(self._instruction, self._numbering, self._wave_size)

    def after(self, before: _State) -> _State | None:
        """None if unset data may matter here."""
        unset = self._read & (before.active if self._reads_own_lane else before.anywhere)
        if self._lane in before.set_lanes and not self._written & ~SCALARS:
            unset = 0
        if unset and not self._may_pass_unset_on:
            return None
        spoilt = 0
        for flow in (self._finer_flows or [Flow(self._read, self._written)]) if unset else ():
            spoilt |= flow.results if flow.sources & unset else 0
        if spoilt & _CONTROLS:
            return None

        has_all_lanes = EXEC in before.masks.full
        cleared = self._written & ~spoilt & before.anywhere
        # A lane whose source is inactive may keep its old value.
        cleared &= ~self._kept if cleared and (has_all_lanes or not self._moves_lanes) else 0
        anywhere = (before.anywhere & ~(cleared if has_all_lanes else cleared & SCALARS)) | spoilt
        active = anywhere if self._mask_change.may_add_lanes else (before.active & ~cleared) | spoilt
        return _State(anywhere, active, self._mask_change.after(before.masks), self._set_lanes(before, spoilt))

    def _set_lanes(self, before: _State, spoilt: int) -> frozenset[tuple[int, int]]:
        if self._lane and self._written & ~SCALARS:
            return before.set_lanes - {self._lane} if spoilt else before.set_lanes | {self._lane}
        if spoilt & ~SCALARS:
            return frozenset(lane for lane in before.set_lanes if not spoilt & halves_of_words(lane[0]))
        return before.set_lanes


def _is_opaque(instruction: Instruction) -> bool:
    """Whether only a run shows where it goes on, or which registers it uses."""
    declaration = instruction.declaration
    return "movrel" in declaration.name or (declaration.kind is Kind.BRANCH and not instruction.targets)


def _unset_at_start(waves: FreshWaves, start: Start) -> int:
    scalars = (waves.scalars == POISON).any(axis=0)
    scalars[[place.scalar_word for place in start.program_ids if place]] = False
    return halves_where(np.concatenate([scalars, (waves.vectors == POISON).any(axis=(0, 2))]).repeat(2))


def ignores_unset_registers(
    statements: Sequence[Statement],
    ran: Mapping[int, Instruction],
    waves: FreshWaves,
    start: Start,
    first_accumulator: int,
) -> bool:
    if any(map(_is_opaque, ran.values())):
        return False
    numbering, wave_size = Numbering(first_accumulator), waves.vectors.shape[-1]
    steps = {index: _Step(statements[index], item, numbering, wave_size) for index, item in ran.items()}
    unset = _unset_at_start(waves, start)
    states, pending = {start.entry: _State(unset, unset, masks.AT_START)}, [start.entry]
    while pending:
        index = heapq.heappop(pending)
        if (after := steps[index].after(states[index])) is None:
            return False
        for following in (*ran[index].targets, *[index + 1] * ran[index].falls_through):
            known = states.get(following)
            if following in ran and (merged := known.merged(after) if known else after) != known:
                states[following] = merged
                if following not in pending:
                    heapq.heappush(pending, following)
    return True
