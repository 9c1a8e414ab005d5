"""Launches with one barrier or wait deleted from their assembly."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emu.checks.tolerance.views import Memory
from emu.errors import EmuError
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.sides import run_on
from emu.isa.instruction_sets import load_code
from emu.isa.interface import Kind
from emu.machine.executable import Executable
from emu.profile.tally import Tally
from emu.runtime.options import make_options
from emu.targets import find_target

_SEEDS = range(8)
_BUDGET = 2_000_000  # far more than these launches need


class Mutant(NamedTuple):
    kind: str  # "barrier" or "wait"
    line: int  # of the assembly
    launch: CapturedLaunch


def mutants_of(launch: CapturedLaunch) -> Iterator[Mutant]:
    """A split barrier goes as a whole: its signal, and the next wait for it."""
    lines = launch.kernel.assembly.splitlines()
    executable = Executable(load_code(launch.kernel.assembly, find_target(launch.kernel.origin.target)))
    barriers = executable.select(lambda declaration: declaration.kind is Kind.BARRIER)
    arrivals = executable.select(lambda declaration: declaration.arrives)
    for index in sorted(arrivals | executable.select(lambda declaration: declaration.kind is Kind.WAIT)):
        gone = [index]
        if index in arrivals:
            gone += sorted(later for later in barriers - arrivals if later > index)[:1]
        numbers = [executable.statements[statement].line for statement in gone]
        text = "\n".join("" if number in numbers else line for number, line in enumerate(lines, 1))
        kernel = replace(launch.kernel, assembly=text, launchers={})
        yield Mutant("barrier" if index in arrivals else "wait", numbers[0], replace(launch, kernel=kernel))


def outputs(launch: CapturedLaunch) -> list[Memory | None]:
    """For each seed; None after a fault."""
    results: list[Memory | None] = []
    for seed in _SEEDS:
        try:
            results.append(run_on(make_options(launch.kernel.origin.target, seed=seed, budget=_BUDGET), launch).memory)
        except EmuError:
            results.append(None)
    return results


def changes_output(mutant: CapturedLaunch, expected: list[Memory | None]) -> bool:
    return any(
        got is None or any(not np.array_equal(got[address], wanted[address]) for address in got)
        for got, wanted in zip(outputs(mutant), expected, strict=True)
    )


def reports(launch: CapturedLaunch) -> list[str]:
    """The checks that report it, under seed 0 alone."""
    tally, faults = Tally(), []
    try:
        run_on(make_options(launch.kernel.origin.target, check="all", budget=_BUDGET), launch, reporter=tally)
    except EmuError:
        faults = ["fault"]
    return [finding.check for finding in tally.findings] + faults
