"""Follows each instruction that starts a hazard along the branches, until enough has come between."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from emu.isa.amdgcn.generations import RDNA4
from emu.isa.amdgcn.hazards import cdna, cdna5, expert_mode, mfma, rdna
from emu.isa.amdgcn.hazards.rule import Gap, Rule
from emu.isa.amdgcn.hazards.steps import Step, name_of_first
from emu.isa.interface import Hazard, Instruction, Standing, Statement
from emu.targets import Target

_RULES = (*cdna.RULES, *mfma.RULES, *rdna.RULES, *cdna5.RULES)


class _Breach(NamedTuple):
    rule: Rule
    first: int
    second: int
    registers: int
    present: int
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
    hazards.sort(key=lambda hazard: (hazard.standing, hazard.missing))
    return sorted({(hazard.first, hazard.second): hazard for hazard in hazards}.values())


def _successors(index: int, step: Step) -> tuple[int, ...]:
    return (*step.instruction.targets, index + 1) if step.instruction.falls_through else step.instruction.targets


def _breaches(rule: Rule, steps: Mapping[int, Step], successors: Mapping[int, Sequence[int]]) -> Iterator[_Breach]:
    used = {index: rule.second(step) for index, step in steps.items()}
    if not (ever_used := reduce(or_, used.values(), 0)):
        return
    for start, first in steps.items():
        if at_stake := rule.first(first) & ever_used:
            for index, gap, registers in _within_reach(rule, start, at_stake, steps, successors):
                if (common := registers & used[index]) and gap.length < (needed := rule.needed(first, steps[index])):
                    yield _Breach(rule, start, index, common, gap.length, needed)


def _within_reach(
    rule: Rule, start: int, at_stake: int, steps: Mapping[int, Step], successors: Mapping[int, Sequence[int]]
) -> Iterator[tuple[int, Gap, int]]:
    """Each statement that may come too soon after `start`, with the gap and the registers not yet overwritten."""
    first, advance, reach = steps[start], rule.measure.advance, rule.reach
    pending = [(index, Gap(), at_stake) for index in successors[start]]
    arrivals: dict[int, list[tuple[Gap, int]]] = {}
    while pending:
        index, gap, registers = pending.pop()
        earlier = arrivals.setdefault(index, [])
        if earlier and any(_is_no_safer(arrival, gap, registers) for arrival in earlier):
            continue
        earlier.append((gap, registers))
        yield index, gap, registers
        step = steps[index]
        gap, registers = advance(gap, first, step), registers & ~step.writes
        # A call outlasts every hazard.
        if registers and gap.length < reach and not step.is_call:
            pending += [(later, gap, registers) for later in successors[index]]


def _is_no_safer(arrival: tuple[Gap, int], gap: Gap, registers: int) -> bool:
    known, at_stake = arrival
    return known.length <= gap.length and known.peers <= gap.peers and not registers & ~at_stake


def _describe(breach: _Breach, first: Step, second: Step) -> Hazard:
    rule, missing = breach.rule, breach.needed - breach.present
    standing, doubt = rule.standing, rule.doubt
    if (first.is_inline or second.is_inline) and rule in expert_mode.RULES:
        standing, doubt = Standing.DOUBTED, expert_mode.DOUBT_OF_INLINE_ASSEMBLY
    if rule.measure.unit:
        message = f"{rule.trouble}: after {breach.present} {rule.measure.unit} of the {breach.needed} that it needs"
    else:
        message = f"{rule.trouble}: no wait lies between them"
    filler = rule.measure.filler(missing)
    if second.is_inline:
        advice = f"put {filler} before this instruction. The compiler does not look into inline assembly"
    elif first.is_inline:
        advice = f"put {filler} after this instruction. The compiler does not look into inline assembly"
    else:
        advice = f"{filler} is missing between them. This is the compiler's fault; try another release of Triton"
    blames_first = first.is_inline and not second.is_inline
    register = name_of_first(breach.registers)
    return Hazard(breach.first, breach.second, register, missing, message, advice, blames_first, standing, doubt)
