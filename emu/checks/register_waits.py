"""Finds registers that are used before the load that fills them is waited for.

The emulator's loads complete at once, so this follows the counters along the branches that a launch has run.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from emu.checks.findings import Finding
from emu.checks.sites import site_of
from emu.isa.amdgcn.control.counters import counters_of, fills_register, limits_of
from emu.isa.amdgcn.parse.high_registers import successors
from emu.machine.executable import Executable
from emu.machine.scheduler import Counts

_ADVICE = "add the s_waitcnt or s_wait_* that the load needs. In compiled code, this is the compiler's fault"
_OLDEST = 64  # no counter holds more


Register = tuple[str, int, str]  # bank, number and half


class _Load(NamedTuple):
    counter: str
    statement: int
    registers: frozenset[Register]


# For each load that may be outstanding: the fewest operations on its counter that can have followed it.
_Outstanding = dict[_Load, int]


def _after(executable: Executable, index: int, before: _Outstanding) -> _Outstanding:
    statement, target = executable.statements[index], executable.target
    if statement.mnemonic.startswith("s_swap"):
        return {}  # a function starts by waiting for everything
    limits, counted = limits_of(statement, target), counters_of(statement, target)
    if not (limits or counted):
        return before
    after = {load: age + (load.counter in counted and load.counter != "scalar") for load, age in before.items()}
    after = {load: age for load, age in after.items() if age < limits.get(load.counter, _OLDEST)}
    if counted and fills_register(statement):
        after |= {_Load(counter, index, _operands(executable, index)[0]): 0 for counter in counted}
    return after


def _operands(executable: Executable, index: int) -> list[frozenset[Register]]:
    # A load into half a register says which in its name.
    mnemonic = executable.statements[index].mnemonic
    named_half = ("h" if "_d16_hi" in mnemonic else "l") * ("_d16" in mnemonic and "load" in mnemonic)
    return [
        frozenset(
            product(
                [item.bank], range(item.index, item.index + item.count), item.half or named_half * (not place) or "lh"
            )
        )
        for place, item in enumerate(executable.operands(index))
    ]


def _outstanding(executable: Executable, counts: Counts) -> dict[int, _Outstanding]:
    states: dict[int, _Outstanding] = {}
    for entry in counts.nonzero()[0].tolist():
        pending = [] if entry in states else [(entry, _Outstanding())]
        while pending:
            index, arriving = pending.pop()
            known = states.get(index)
            if index >= len(executable.statements) or not counts[index]:
                continue
            if known is not None:
                if all(known.get(load, _OLDEST) <= age for load, age in arriving.items()):
                    continue
                arriving = known | {load: min(age, known.get(load, age)) for load, age in arriving.items()}
            states[index] = arriving
            after = _after(executable, index, arriving)
            pending += [(successor, after) for successor in successors(executable.assembly, index)]
    return states


def early_uses(executable: Executable, counts: Counts) -> Iterator[Finding]:
    reported = set()
    for index, outstanding in sorted(_outstanding(executable, counts).items()):
        if outstanding:
            statement = executable.statements[index]
            # Loads of one kind arrive in order, so one may follow another into the same register.
            is_load = bool(counters_of(statement, executable.target)) and fills_register(statement)
            used = frozenset[Register]().union(*_operands(executable, index)[is_load:])
            for load in outstanding:
                if load.statement not in reported and (shared := load.registers & used):
                    reported.add(load.statement)
                    sites = site_of(executable, "used", index), site_of(executable, "load issued", load.statement)
                    message = "a register is used before the load that fills it is waited for"
                    yield Finding(
                        "wait",
                        executable.name,
                        message,
                        sites,
                        "register {}{}".format(*min(shared)),
                        _ADVICE,
                        int(counts[index]),
                    )
