"""The observer behind the `race`, `init`, `sync` and `view` checks, and behind `wait` for transfers."""

import weakref
from dataclasses import dataclass, field, replace

import numpy as np

from emu.checks.findings import Finding
from emu.checks.footprints import Footprint
from emu.checks.races.conflicts import Conflicts
from emu.checks.races.marker import Marker
from emu.checks.races.records import Records, dtype_of
from emu.checks.races.reruns import Reruns
from emu.checks.races.samples import Samples
from emu.checks.races.signer import Signer
from emu.checks.races.suspects import Suspect
from emu.checks.races.tracking import UNFOLLOWED, Grain, Tracker
from emu.checks.races.traits import traits_of
from emu.checks.races.unset_registers import ignores_unset_registers
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.executable import Executable
from emu.machine.memory import unset
from emu.machine.memory.address_space import Allocation
from emu.machine.memory.global_memory import Region
from emu.machine.observers.ledger import Log
from emu.machine.observers.observer import Hooks, Observer, Outcome, Work
from emu.machine.state import GroupState


@dataclass
class _Lessons:
    """What earlier launches of an executable needed, which spares the next one a run."""

    samples: Samples
    grains: list[Grain] = field(default_factory=lambda: [Grain()])
    needs_digests: bool = False


_LESSONS: "weakref.WeakKeyDictionary[Executable, _Lessons]" = weakref.WeakKeyDictionary()


class AccessCheck:
    """Follows the launch's log. Any further runs are its own, and memory ends as the launch left it."""

    def __init__(self, names: frozenset[str], schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self.footprints: dict[Allocation, Footprint] = {}  # under the `race` check
        self._names, self._schedule, self._progress = names, schedule, progress
        self._follows_order = not names.isdisjoint(("race", "wait", "init", "sync"))
        self._unset_bytes: dict[Allocation, unset.Unset | None] = {}

    def observe(self, work: Work) -> Hooks:
        assert isinstance(work, Dispatch)
        self._dispatch, self._reruns = work, Reruns(work, self._schedule, self._progress)
        if work.executable not in _LESSONS:
            _LESSONS[work.executable] = _Lessons(Samples(work.executable.row_count))
        self._lessons = _LESSONS[work.executable]
        return replace(self._new_followers(unproven=[]), on_hold=self._hold, on_end=self._end)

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

    def _new_followers(self, unproven: list[int] | None) -> Hooks:
        """The `unproven` groups are followed in shared memory, or else all of them."""
        dispatch, allocations = self._dispatch, self._reruns.allocations
        self._grains = (self._lessons.grains + [UNFOLLOWED] * len(allocations))[: 1 + len(allocations)]
        for allocation in allocations:
            self._look_for_unset_bytes(allocation)
        self._marker = Marker(dispatch, self._unset_bytes, self._names)

        follows_global = any(grain.is_followed for grain in self._grains[1:])
        traits, geometry = traits_of(dispatch.executable), dispatch.geometry()
        self._signer = self._tracker = None
        if self._follows_order and (follows_global or geometry.shared_bytes or traits.has_barriers):
            sampling = self._lessons.samples.sampling((geometry, self._grains[0], follows_global), unproven)
            self._signer = Signer(sampling, traits.instructions)
            if follows_global or sampling.follows_any:
                self._tracker = Tracker(dispatch, allocations, self._grains, self._signer)
        self._is_brief = not (self._tracker or self._lessons.needs_digests)
        return Hooks(on_log=self._follow, takes_brief_log=self._is_brief)

    def _follow(self, log: Log, state: GroupState) -> None:
        self._marker.follow(log)
        if follower := self._tracker or self._signer:
            follower.follow(log, state)

    def _learn_grains(self) -> bool:
        """A run tells which tensors the kernel reaches, and how it uses them. True if the shadow suited it."""
        tracker, count = self._tracker, len(self._grains)
        needed = list(map(Grain.refined, self._grains, tracker.needed_grains)) if tracker else self._grains
        has_doubts = self._marker.has_contest or (tracker is not None and len(tracker.suspects) > 0)
        if has_doubts and self._follows_order:
            # Atomics in any tensor may be what puts the accesses in order.
            marked = self._marker.needed_grains(for_all=self._dispatch.executable.orders_workgroups)
            needed = [needed[0], *map(Grain.refined, needed[1:], marked)]
        self._lessons.grains = needed + self._lessons.grains[count:]
        return needed == self._grains and count == 1 + len(self._reruns.allocations)

    @property
    def _suspects(self) -> list[Records]:
        return [follower.suspects for follower in (self._tracker, self._marker) if follower]

    def _may_use_unset(self, outcome: Outcome) -> bool:
        if "init" not in self._names:
            return False
        return bool(self._tracker and self._tracker.reads_unset) or not ignores_unset_registers(self._dispatch, outcome)

    def _follow_enough(self, outcome: Outcome) -> Outcome:
        """Runs the launch again until one run has been followed closely enough. Returns the outcome of that one."""
        has_chosen = False
        while True:
            is_suited = self._learn_grains()
            unproven = self._lessons.samples.learn(self._signer.finish(), is_suited) if self._signer else []
            # Other runs can be compared only with one whose order no breakpoint has changed.
            if is_suited and unproven == [] and not outcome.was_stepped:
                self._has_doubts = self._may_use_unset(outcome) or any(map(len, self._suspects))
                self._lessons.needs_digests = self._has_doubts
                if not (self._has_doubts and self._is_brief):
                    return outcome
            if is_suited and has_chosen:
                unproven = None
            has_chosen = is_suited
            outcome = self._reruns.run(self._new_followers(unproven))

    def _end(self, outcome: Outcome) -> None:
        with self._reruns.keeping_results():
            outcome = self._follow_enough(outcome)
            self._reruns.adopt(outcome)
            self._marker.keep_writes()
            if "race" in self._names:
                self.footprints = self._marker.footprints()
            if self._has_doubts:
                suspects = np.concatenate(self._suspects, dtype=dtype_of(Suspect))
                conflicts = Conflicts(self._dispatch, self._reruns, self._names)
                self.findings = list(conflicts.findings(suspects, self._may_use_unset(outcome)))
