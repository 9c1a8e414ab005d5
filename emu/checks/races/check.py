"""The observer behind the `race`, `init`, `sync` and `view` checks, and behind `wait` for transfers."""

import weakref
from dataclasses import replace

import numpy as np

from emu.checks.findings import Finding
from emu.checks.footprints import Footprint
from emu.checks.races.conflicts import Conflicts
from emu.checks.races.marker import Marker
from emu.checks.races.reruns import Reruns
from emu.checks.races.tracking import Grain, Tracker
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.executable import Executable
from emu.machine.memory import unset
from emu.machine.memory.address_space import Allocation
from emu.machine.memory.global_memory import Region
from emu.machine.observers.ledger import Log
from emu.machine.observers.observer import Hooks, Observer, Outcome, Work
from emu.machine.state import GroupState

# The grains that earlier launches of an executable needed, which spares the next one a run.
_KNOWN_GRAINS: "weakref.WeakKeyDictionary[Executable, list[Grain]]" = weakref.WeakKeyDictionary()


class AccessCheck:
    """Follows the launch's log. Any further runs are its own, and memory ends as the launch left it."""

    def __init__(self, names: frozenset[str], schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self.footprints: dict[Allocation, Footprint] = {}  # under the `race` check
        self._names, self._schedule, self._progress = names, schedule, progress
        self._unset_bytes: dict[Allocation, unset.Unset | None] = {}

    def observe(self, work: Work) -> Hooks:
        assert isinstance(work, Dispatch)
        self._dispatch, self._reruns = work, Reruns(work, self._schedule, self._progress)
        return replace(self._new_followers(), on_hold=self._hold, on_end=self._end)

    def _hold(self, allocation: Allocation) -> None:
        self._reruns.hold(allocation)
        self._look_for_unset_bytes(allocation)

    def _look_for_unset_bytes(self, allocation: Allocation) -> None:
        if allocation not in self._unset_bytes:
            storage = allocation.pin()
            state = unset.unset_of(storage)
            if state and not state.explains(Region(0, allocation.extent, storage).bytes):
                unset.forget(storage)
            self._unset_bytes[allocation] = unset.unset_of(storage)

    def _new_followers(self) -> Hooks:
        allocations = self._reruns.allocations
        count, known = 1 + len(allocations), _KNOWN_GRAINS.get(self._dispatch.executable, [])
        self._grains = (known + [Grain()] * count)[:count]
        self._tracker = Tracker(self._dispatch, allocations, self._grains)
        for allocation in allocations:
            self._look_for_unset_bytes(allocation)
        self._marker = Marker(self._dispatch, self._unset_bytes, self._names)
        return Hooks(on_log=self._follow)

    def _follow(self, log: Log, state: GroupState) -> None:
        self._marker.follow(log)
        if self._names.intersection(("race", "wait", "init", "sync")):
            self._tracker.follow(log, state)

    def _learn_from_tracker(self) -> bool:
        """A run tells which tensors the kernel reaches and how finely it writes them. True if the shadow suited it."""
        executable, count = self._dispatch.executable, len(self._grains)
        needed = list(map(Grain.refined, self._grains, self._tracker.needed_grains))
        _KNOWN_GRAINS[executable] = needed + _KNOWN_GRAINS.get(executable, [])[count:]
        return needed == self._grains and count == 1 + len(self._reruns.allocations)

    def _end(self, outcome: Outcome) -> None:
        with self._reruns.keeping_results():
            # Other runs can be compared only with one whose order no breakpoint has changed.
            while not self._learn_from_tracker() or outcome.was_stepped:
                outcome = self._reruns.run(self._new_followers())
            self._reruns.adopt(outcome)
            self._marker.keep_writes()
            if "race" in self._names:
                self.footprints = self._marker.footprints()
            suspects = np.concatenate(
                [self._tracker.suspects, self._marker.suspects], dtype=self._marker.suspects.dtype
            )
            self.findings = list(Conflicts(self._dispatch, self._reruns, self._names).findings(suspects))
