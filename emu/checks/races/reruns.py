"""Runs a launch again from the same memory, with doubtful data altered, to see whether that data matters."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import EmuError
from emu.machine.dispatch import Dispatch
from emu.machine.memory.address_space import Allocation
from emu.machine.memory.journal import Journal
from emu.machine.observers.ledger import Ledger
from emu.machine.scheduler import Observation, Schedule, Trace, trace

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
    def __init__(self, dispatch: Dispatch, schedule: Schedule) -> None:
        self._dispatch, self._journal, self._outer_hold = dispatch, Journal(), schedule.on_hold
        self._schedule = replace(schedule, on_hold=self._hold)
        self.allocations = list(dict.fromkeys(tensor.allocation for tensor in dispatch.tensors))
        self._runs = 0

    def _hold(self, allocation: Allocation) -> None:
        if self._outer_hold:
            self._outer_hold(allocation)
        self._journal.note(allocation)
        if allocation not in self.allocations:
            self.allocations.append(allocation)

    def run(self, observation: Observation, **changes: Any) -> Trace:
        """Only the first run prints."""
        schedule = replace(self._schedule, observation=observation, **changes)
        self._runs += 1
        if self._runs == 1:
            return trace(self._dispatch, schedule)
        self._journal.take_back()
        with redirect_stdout(io.StringIO()):
            return trace(self._dispatch, schedule)

    def adopt(self, baseline: Trace, ledger: Ledger) -> None:
        """The run that has just ended is the one that counts."""
        self._baseline, self._digests, self._results = baseline, ledger.digests.copy(), self._journal.contents()

    def restore_results(self) -> None:
        self._journal.take_back(self._results)

    def effect_of(self, alterations: NDArray[Any] | None = None, fills: str = "", after: int = 0) -> Effect | None:
        """`fills` names what starts with other contents: "registers", "lds" or both. `after` is an instruction."""
        # Altered data may bound a loop.
        budget = min(self._schedule.budget, 2 * int(self._baseline.counts.sum()) + 10_000)
        for pattern in (*_PATTERNS, _NAN) if alterations is not None and len(alterations) else _PATTERNS:
            ledger = Ledger(len(self._digests), False, alterations, pattern)
            starts: dict[str, Any] = dict.fromkeys(fills.split(), pattern)
            if effect := self._difference(self.run(Observation(ledger, **starts), budget=budget), ledger, after):
                return effect
        return None

    def _difference(self, run: Trace, ledger: Ledger, after: int) -> Effect | None:
        baseline, lanes = self._baseline, ledger.digests != self._digests
        if _text(run.failure) != _text(baseline.failure):
            return Effect("steers", run.failed_at if run.failure else baseline.failed_at)
        differing = np.flatnonzero(lanes.any(1) | (run.counts != baseline.counts))
        if not len(differing):
            return None if self._journal.holds(self._results) else Effect("reaches global memory", None)
        first = int(next(iter(differing[differing >= after]), differing[0]))
        if run.counts[first] == baseline.counts[first]:
            return Effect("used", first, tuple(np.flatnonzero(lanes[first]).tolist()))
        branches = [
            n
            for n in range(first)
            if "branch" in self._dispatch.executable.statements[n].mnemonic and baseline.counts[n]
        ]
        return Effect("decides the branch", branches[-1] if branches else first)


def _text(failure: EmuError | None) -> str:
    return str(failure or "")
