"""Launches with one barrier or wait deleted from their assembly."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emu.checks.tolerance.views import Memory
from emu.errors import EmuError
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.sides import run_on
from emu.profile.tally import Tally
from emu.runtime.options import make_options

_DELETED = re.compile(r"\s*s_(barrier|wait(cnt|_\w*(load|ds|km|store|async|tensor)cnt))")
_SEEDS = range(8)
_BUDGET = 2_000_000  # far more than these launches need


class Mutant(NamedTuple):
    kind: str  # "barrier" or "wait"
    line: int  # of the assembly
    launch: CapturedLaunch


def mutants_of(launch: CapturedLaunch) -> Iterator[Mutant]:
    """A split barrier goes as a whole: its signal, and the next wait for it."""
    lines = launch.kernel.assembly.splitlines()
    for number, line in enumerate(lines):
        if (match := _DELETED.match(line)) and "s_barrier_wait" not in line:
            gone = {number}
            if "s_barrier_signal" in line:
                gone.add(next(later for later in range(number, len(lines)) if "s_barrier_wait" in lines[later]))
            text = "\n".join("\ts_nop 0" if place in gone else kept for place, kept in enumerate(lines))
            kernel = replace(launch.kernel, assembly=text, launchers={})
            yield Mutant("barrier" if match[1] == "barrier" else "wait", number + 1, replace(launch, kernel=kernel))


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
        run_on(make_options(launch.kernel.origin.target, check="all", budget=_BUDGET), launch, tally=tally)
    except EmuError:
        faults = ["fault"]
    return [finding.check for finding in tally.findings] + faults
