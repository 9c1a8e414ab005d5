"""Runs a launch again from the same memory, with doubtful data altered, to see whether that data matters."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.memory.address_space import Allocation
from emu.machine.memory.journal import Journal
from emu.machine.observers.ledger import Alteration
from emu.machine.observers.observer import Hooks, Observer, Outcome
from emu.machine.run import Run

# Large and positive, then negative, as a float or an integer of any width. Between them nearly every bit changes.
_PATTERNS = (0x78787878, 0xC7C7C7C7)
# Only a NaN shows through a product with zero. Unset data is one already, in the run that counts.
_NAN = 0xFFFFFFFF


@dataclass(frozen=True)
class Effect:
    """Where altered data first showed."""

    action: str
    instruction: int | None
    lanes: tuple[int, ...] = ()


class Reruns:
    def __init__(self, dispatch: Dispatch, schedule: Schedule, progress: Observer) -> None:
        self._dispatch, self._schedule, self._progress, self._journal = dispatch, schedule, progress, Journal()
        self.allocations = list(dict.fromkeys(tensor.allocation for tensor in dispatch.tensors))
        self._has_run = False

    def hold(self, allocation: Allocation) -> None:
        """For every run, the launch's own included."""
        self._journal.note(allocation)
        if allocation not in self.allocations:
            self.allocations.append(allocation)

    @contextmanager
    def keeping_results(self) -> Iterator[None]:
        """Memory is as the launch left it, and will be so again after the block."""
        results = self._results = self._journal.contents()
        try:
            yield
        finally:
            if self._has_run:
                self._journal.take_back(results)

    def run(self, *observers: Observer, alteration: Alteration | None = None, budget: int | None = None) -> Outcome:
        """From the memory that the launch started with. It prints nothing."""
        self._has_run = True
        self._journal.take_back()
        schedule = replace(self._schedule, budget=budget or self._schedule.budget)
        with redirect_stdout(io.StringIO()):
            observers = (Hooks(on_hold=self.hold), self._progress, *observers)
            return Run(self._dispatch, schedule, observers, alteration).finish()

    def adopt(self, baseline: Outcome) -> None:
        """The run that has just ended is the one that altered runs are compared with."""
        self._baseline = baseline
        if self._has_run:
            self._results = self._journal.contents()

    def effect_of(
        self,
        alterations: NDArray[Any] | None = None,
        *,
        fills_registers: bool = False,
        fills_shared: bool = False,
        after: int = 0,
    ) -> Effect | None:
        """What it fills starts with other contents than poison. The effect is looked for from statement `after` on."""
        # Altered data may bound a loop.
        budget = min(self._schedule.budget, 2 * int(self._baseline.counts.sum()) + 10_000)
        alters_reads = alterations is not None and len(alterations) > 0
        for pattern in (*_PATTERNS, _NAN) if alters_reads else _PATTERNS:
            alteration = Alteration(pattern, alterations, fills_registers, fills_shared)
            if effect := self._difference(self.run(alteration=alteration, budget=budget), after):
                return effect
        return None

    def _difference(self, run: Outcome, after: int) -> Effect | None:
        baseline = self._baseline
        lanes = np.asarray(run.digests != baseline.digests)
        if _text(run.failure) != _text(baseline.failure):
            return Effect("steers", run.failed_at if run.failure else baseline.failed_at)
        differing = np.flatnonzero(lanes.any(1) | (run.counts != baseline.counts))
        if not len(differing):
            return None if self._journal.holds(self._results) else Effect("reaches global memory", None)
        first = int(next(iter(differing[differing >= after]), differing[0]))
        if run.counts[first] == baseline.counts[first]:
            return Effect("used", first, tuple(np.flatnonzero(lanes[first]).tolist()))
        ran_before = reversed(np.flatnonzero(baseline.counts[:first]).tolist())
        branches = (index for index in ran_before if self._dispatch.executable.describe(index).targets)
        return Effect("decides the branch", next(branches, first))


def _text(failure: Exception | None) -> str:
    return str(failure or "")
