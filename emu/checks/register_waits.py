"""Finds registers that are used before the load that fills them is waited for.

The emulator's loads complete at once, so this follows the wait counters along the branches that a launch has run.
"""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.checks.decoded import instructions_run
from emu.checks.findings import Finding
from emu.checks.sites import site_of
from emu.isa.interface import Instruction, Registers, WaitCounter
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Counts, Executable
from emu.machine.observers.observer import Hooks, Work

_OLDEST = 64  # no counter holds more
# Which statements of an executable ran, when it was last found clean.
_RAN_CLEAN: "weakref.WeakKeyDictionary[Executable, NDArray[np.bool_]]" = weakref.WeakKeyDictionary()


class _Load(NamedTuple):
    counter: WaitCounter
    statement: int
    halves: frozenset[tuple[str, int, str]]  # of the registers that it fills


# For each load that may be outstanding: the fewest operations on its counter that can have followed it.
_Outstanding = dict[_Load, int]


class RegisterWaitCheck:
    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def observe(self, work: Work) -> Hooks:
        assert isinstance(work, Dispatch)
        return Hooks(on_end=lambda outcome: self._check(work.executable, outcome.counts))

    def _check(self, executable: Executable, counts: Counts) -> None:
        if executable in _RAN_CLEAN and not counts[~_RAN_CLEAN[executable]].any():
            return
        self.findings = list(_early_uses(executable, counts))
        if self.findings:
            _RAN_CLEAN.pop(executable, None)
        else:
            _RAN_CLEAN[executable] = counts != 0


def _halves(registers: Iterable[Registers]) -> frozenset[tuple[str, int, str]]:
    return frozenset(half for item in registers for half in item.halves())


def _after(instruction: Instruction, index: int, before: _Outstanding) -> _Outstanding:
    if not (instruction.limits or instruction.counters):
        return before
    after = {}
    for load, age in before.items():
        if load.counter in instruction.counters and load.counter.is_in_order:
            age += 1
        if age < instruction.limits.get(load.counter, _OLDEST):
            after[load] = age
    if filled := _halves(instruction.writes):
        after |= {_Load(counter, index, filled): 0 for counter in instruction.counters}
    return after


def _outstanding(ran: Mapping[int, Instruction]) -> dict[int, _Outstanding]:
    """Before each statement that ran."""
    states: dict[int, _Outstanding] = {}
    for entry in ran:
        pending = [] if entry in states else [(entry, _Outstanding())]
        while pending:
            index, arriving = pending.pop()
            if index not in ran:
                continue
            if (known := states.get(index)) is not None:
                if all(known.get(load, _OLDEST) <= age for load, age in arriving.items()):
                    continue
                arriving = known | {load: min(age, known.get(load, age)) for load, age in arriving.items()}
            states[index], instruction = arriving, ran[index]
            after = _after(instruction, index, arriving)
            pending += [(target, after) for target in instruction.targets]
            if instruction.falls_through:
                pending.append((index + 1, after))
    return states


def _early_uses(executable: Executable, counts: Counts) -> Iterator[Finding]:
    ran = instructions_run(executable, counts)
    advice = f"add the {executable.code.terms.wait} that the load needs. In compiled code, this is the compiler's fault"
    reported = set()
    for index, outstanding in sorted(_outstanding(ran).items()):
        if not outstanding:
            continue
        # Loads of one kind arrive in order, so one may follow another into the same register.
        used = _halves(ran[index].reads if ran[index].counters else ran[index].registers)
        for load in outstanding:
            if load.statement not in reported and (common := load.halves & used):
                reported.add(load.statement)
                sites = site_of(executable, "used", index), site_of(executable, "load issued", load.statement)
                message = "a register is used before the load that fills it is waited for"
                file, number, _ = min(common)
                place = f"register {file}{number}"
                yield Finding("wait", executable.name, message, sites, place, advice, int(counts[index]))
