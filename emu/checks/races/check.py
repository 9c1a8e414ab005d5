"""Runs a launch under the checks."""

import weakref
from dataclasses import dataclass, field
from typing import Any

from emu.checks.findings import Finding
from emu.checks.races import shadow
from emu.checks.races.conflicts import Conflicts
from emu.checks.races.reruns import Reruns
from emu.checks.races.tracking import Tracker
from emu.checks.register_waits import early_uses
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.scheduler import Counts, Observation, Schedule, Trace


@dataclass
class _Experience:
    """What earlier launches of a program spare the next one."""

    shifts: list[int] = field(default_factory=list)
    ran: Any = None  # which instructions did, when registers were last found clean


_EXPERIENCE: "weakref.WeakKeyDictionary[Executable, _Experience]" = weakref.WeakKeyDictionary()


def run_checked(dispatch: Dispatch, schedule: Schedule, checks: frozenset[str]) -> tuple[Trace, list[Finding]]:
    """Memory ends as an unchecked run on one thread leaves it."""
    experience, reruns = _EXPERIENCE.setdefault(dispatch.executable, _Experience()), Reruns(dispatch, schedule)
    while True:
        count = 1 + len(reruns.allocations)
        shifts = (experience.shifts + [shadow.UNWRITTEN] * count)[:count]
        tracker = Tracker(dispatch, reruns.allocations, shifts)
        run = reruns.run(Observation(tracker.ledger, tracker.follow))
        experience.shifts = [*map(min, shifts, tracker.needed_shifts), *experience.shifts[count:]]
        # The run tells which tensors the kernel reaches and how finely it writes them.
        if experience.shifts[:count] == shifts and count == 1 + len(reruns.allocations):
            break
    reruns.adopt(run, tracker.ledger)
    try:
        findings = list(Conflicts(dispatch, reruns, checks).findings(tracker.suspects))
    finally:
        reruns.restore_results()
    return run, findings + (_early_uses(dispatch.executable, run.counts, experience) if "wait" in checks else [])


def _early_uses(executable: Executable, counts: Counts, experience: _Experience) -> list[Finding]:
    if experience.ran is not None and not counts[~experience.ran].any():
        return []
    findings = list(early_uses(executable, counts))
    experience.ran = None if findings else counts != 0
    return findings
