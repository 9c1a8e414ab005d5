"""Finds instructions that follow each other more closely than the hardware allows.

The emulator finishes each instruction before the next, so this applies the instruction set's rules to the
statements that a launch has run.
"""

import weakref
from collections.abc import Iterable

import numpy as np

from emu.checks.decoded import instructions_run
from emu.checks.findings import Finding
from emu.checks.sites import site_of
from emu.isa.interface import Hazard, Standing
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Counts, Executable
from emu.machine.observers.observer import Hooks, Work
from emu.notices import notify_once

# For each set of statements that an executable has run.
_KNOWN: "weakref.WeakKeyDictionary[Executable, dict[bytes, list[Hazard]]]" = weakref.WeakKeyDictionary()


class HazardCheck:
    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def observe(self, work: Work) -> Hooks:
        assert isinstance(work, Dispatch)
        return Hooks(on_end=lambda outcome: self._check(work.executable, outcome.counts))

    def _check(self, executable: Executable, counts: Counts) -> None:
        for hazard in _hazards(executable, counts[: len(executable.statements)]):
            finding = _finding(executable, hazard, int(counts[hazard.second]))
            if hazard.standing is Standing.REQUIRED:
                self.findings.append(finding)
            elif not finding.is_suppressed:
                notify_once(f"possible {_finding(executable, hazard, 1)}\n  this is no finding: {hazard.doubt}")


def _hazards(executable: Executable, counts: Counts) -> list[Hazard]:
    known, key = _KNOWN.setdefault(executable, {}), np.packbits(counts != 0).tobytes()
    if key not in known:
        ran = instructions_run(executable, counts)
        hazards = [hazard for hazard in executable.code.hazards(ran) if hazard.standing is not Standing.NEEDLESS]
        known[key] = _worst_of_each_place(executable, hazards)
    return known[key]


def _worst_of_each_place(executable: Executable, hazards: Iterable[Hazard]) -> list[Hazard]:
    """A line of Python becomes many instructions. The delay that mends the worst of them mends all."""
    worst: dict[object, Hazard] = {}
    for hazard in sorted(hazards, key=lambda hazard: -hazard.missing):
        first, second = executable.statements[hazard.first], executable.statements[hazard.second]
        worst.setdefault((hazard.standing, hazard.blames_first, first.chain, second.chain), hazard)
    return sorted(worst.values())


def _finding(executable: Executable, hazard: Hazard, count: int) -> Finding:
    first, second = site_of(executable, "first", hazard.first), site_of(executable, "too soon", hazard.second)
    sites = (first, second) if hazard.blames_first else (second, first)
    place = f"register {hazard.register}" if hazard.register else ""
    return Finding("hazard", executable.name, hazard.message, sites, place, hazard.advice, count)
