"""The observer behind the `race`, `init` and `sync` checks, and behind `wait` for transfers."""

import weakref
from dataclasses import replace

from emu.checks.findings import Finding
from emu.checks.races import shadow
from emu.checks.races.conflicts import Conflicts
from emu.checks.races.reruns import Reruns
from emu.checks.races.tracking import Tracker
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.executable import Executable
from emu.machine.observers.observer import Hooks, Observer, Outcome, Work

# The widths of cells that earlier launches of an executable needed, which spares the next one a run.
_KNOWN_SHIFTS: "weakref.WeakKeyDictionary[Executable, list[int]]" = weakref.WeakKeyDictionary()


class AccessCheck:
    """Follows the launch's log. Any further runs are its own, and memory ends as the launch left it."""

    def __init__(self, names: frozenset[str], schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self._names, self._schedule, self._progress = names, schedule, progress

    def observe(self, work: Work) -> Hooks:
        assert isinstance(work, Dispatch)
        self._dispatch, self._reruns = work, Reruns(work, self._schedule, self._progress)
        return replace(self._new_tracker(), on_hold=self._reruns.hold, on_end=self._end)

    def _new_tracker(self) -> Hooks:
        count, known = 1 + len(self._reruns.allocations), _KNOWN_SHIFTS.get(self._dispatch.executable, [])
        self._shifts = (known + [shadow.UNWRITTEN] * count)[:count]
        self._tracker = Tracker(self._dispatch, self._reruns.allocations, self._shifts)
        return Hooks(on_log=self._tracker.follow)

    def _learn_from_tracker(self) -> bool:
        """A run tells which tensors the kernel reaches and how finely it writes them. True if the shadow suited it."""
        executable, count = self._dispatch.executable, len(self._shifts)
        needed = list(map(min, self._shifts, self._tracker.needed_shifts))
        _KNOWN_SHIFTS[executable] = needed + _KNOWN_SHIFTS.get(executable, [])[count:]
        return needed == self._shifts and count == 1 + len(self._reruns.allocations)

    def _end(self, outcome: Outcome) -> None:
        with self._reruns.keeping_results():
            # Other runs can be compared only with one whose order no breakpoint has changed.
            while not self._learn_from_tracker() or outcome.was_stepped:
                outcome = self._reruns.run(self._new_tracker())
            self._reruns.adopt(outcome)
            self.findings = list(Conflicts(self._dispatch, self._reruns, self._names).findings(self._tracker.suspects))
