"""Follows each instruction that starts a hazard along the branches, until enough has come between."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from emu.isa.amdgcn.generations import RDNA4
from emu.isa.amdgcn.hazards import cdna, cdna5, expert_mode, mfma, rdna
from emu.isa.amdgcn.hazards.rule import WAIT_STATES, Gap, Rule
from emu.isa.amdgcn.hazards.steps import Step, name_of_first
from emu.isa.interface import Hazard, Instruction, Standing, Statement
from emu.targets import Target

_RULES = (*cdna.RULES, *mfma.RULES, *rdna.RULES, *cdna5.RULES)
# A taken branch lasts about five wait states (CLRX's timings of GCN). LLVM's count of wait states is at times
# short by a few across one, since it does not always find the shortest path.
_SLACK_OF_A_JUMP = 4
# Up to Triton 3.9 it looks no further back for a matrix instruction, though gfx950 can need 20 wait states.
_LOOKBACK_OF_LLVM = 19


class _Arrival(NamedTuple):
    """At a statement, by one path from the first instruction."""

    gap: Gap
    registers: int  # those at stake that have not been overwritten since
    jumps: int = 0  # branches that were taken

    def is_no_safer_than(self, other: "_Arrival") -> bool:
        is_as_close = self.gap.length <= other.gap.length and self.gap.peers <= other.gap.peers
        return is_as_close and self.jumps <= other.jumps and not other.registers & ~self.registers


class _Breach(NamedTuple):
    rule: Rule
    first: int
    second: int
    arrival: _Arrival
    needed: int


def find_hazards(
    target: Target, statements: Sequence[Statement], inline: Collection[int], ran: Mapping[int, Instruction]
) -> list[Hazard]:
    """The gravest for each pair of statements."""
    steps = {index: Step(statements[index], ran[index], index in inline) for index in sorted(ran)}
    successors = {index: [later for later in _successors(index, step) if later in ran] for index, step in steps.items()}
    if target.name in RDNA4:
        rdna.note_pairs_read(steps, successors)
    rules = _RULES + (expert_mode.RULES if expert_mode.is_entered_by(steps.values()) else ())
    hazards = [
        _describe(breach, steps[breach.first], steps[breach.second])
        for rule in rules
        if target.name in rule.targets
        for breach in _breaches(rule, steps, successors)
    ]
    gravest: dict[tuple[int, int], Hazard] = {}
    for hazard in sorted(hazards, key=lambda hazard: (-hazard.standing, -hazard.missing)):
        gravest.setdefault((hazard.first, hazard.second), hazard)
    return sorted(gravest.values())


def _successors(index: int, step: Step) -> tuple[int, ...]:
    return (*step.instruction.targets, index + 1) if step.instruction.falls_through else step.instruction.targets


def _breaches(rule: Rule, steps: Mapping[int, Step], successors: Mapping[int, Sequence[int]]) -> Iterator[_Breach]:
    used = {index: rule.second(step) for index, step in steps.items()}
    if not (ever_used := reduce(or_, used.values(), 0)):
        return
    for start, first in steps.items():
        if at_stake := rule.first(first) & ever_used:
            for index, arrival in _within_reach(rule, start, at_stake, steps, successors):
                common = arrival.registers & used[index]
                if common and arrival.gap.length < (needed := rule.needed(first, steps[index])):
                    yield _Breach(rule, start, index, arrival._replace(registers=common), needed)


def _within_reach(
    rule: Rule, start: int, at_stake: int, steps: Mapping[int, Step], successors: Mapping[int, Sequence[int]]
) -> Iterator[tuple[int, _Arrival]]:
    """Each statement that may come too soon after `start`."""
    first, advance, reach = steps[start], rule.measure.advance, rule.reach
    pending = [(index, _Arrival(Gap(), at_stake)) for index in successors[start]]
    arrivals: dict[int, list[_Arrival]] = {}
    while pending:
        index, arrival = pending.pop()
        earlier = arrivals.setdefault(index, [])
        if earlier and any(known.is_no_safer_than(arrival) for known in earlier):
            continue
        earlier.append(arrival)
        yield index, arrival
        step = steps[index]
        gap, registers = advance(arrival.gap, first, step), arrival.registers & ~step.writes
        # A call outlasts every hazard.
        if registers and gap.length < reach and not step.is_call:
            for later in successors[index]:
                has_jumped = later != index + 1 and rule.measure is WAIT_STATES
                pending.append((later, _Arrival(gap, registers, arrival.jumps + has_jumped)))


def _standing(breach: _Breach, is_inline: bool) -> tuple[Standing, str]:
    rule, arrival = breach.rule, breach.arrival
    if is_inline:
        if rule in expert_mode.RULES:
            return Standing.DOUBTED, expert_mode.DOUBT_OF_INLINE_ASSEMBLY
    elif arrival.gap.length + _SLACK_OF_A_JUMP * arrival.jumps >= breach.needed:
        return Standing.NEEDLESS, ""
    elif rule.is_omitted_by_llvm or arrival.gap.length >= _LOOKBACK_OF_LLVM:
        return Standing.DOUBTED, "the manual asks for more here than LLVM adds"
    return rule.standing, rule.doubt


def _describe(breach: _Breach, first: Step, second: Step) -> Hazard:
    measure, present = breach.rule.measure, breach.arrival.gap.length
    shortage = f"{measure.unit} between them: {present}, needed: {breach.needed}" if measure.unit else "with no wait"
    filler = measure.filler(breach.needed - present)
    if second.is_inline:
        advice = f"put {filler} before this instruction; the compiler does not look into inline assembly"
    elif first.is_inline:
        advice = f"put {filler} after this instruction; the compiler does not look into inline assembly"
    else:
        advice = f"the compiler has left out {filler}; try another release of Triton, or other block sizes"
    return Hazard(
        breach.first,
        breach.second,
        name_of_first(breach.arrival.registers),
        breach.needed - present,
        f"{breach.rule.trouble} ({shortage})",
        advice,
        first.is_inline and not second.is_inline,
        *_standing(breach, first.is_inline or second.is_inline),
    )
