"""Attends a launch that takes long: shows a progress bar on a terminal, and lets a time limit stop it."""

import sys
import time
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from emu import clock
from emu.machine.observers.observer import Hooks, Outcome, Work

QUIET_SECONDS = 2.0


class LaunchProgress:
    """Observes one launch, and any further runs of it that the checks make."""

    _bar: Any = None
    _undo: ExitStack | None = None  # few launches need one

    def __enter__(self) -> "LaunchProgress":
        self._start = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._undo:
            self._undo.close()

    def _until_the_end(self, block: AbstractContextManager[Any]) -> Any:
        self._undo = self._undo or ExitStack()
        return self._undo.enter_context(block)

    def observe(self, work: Work) -> Hooks:
        self._kernel, self._programs = work.name, work.workgroups
        return Hooks(on_progress=self._update, on_end=self._end)

    def _end(self, outcome: Outcome) -> None:
        if outcome.failure:
            # The fault is raised only after the checks' own runs.
            self._until_the_end(clock.unstoppable())

    def _update(self, started: int) -> None:
        clock.stopping_point()
        if self._bar is None:
            if time.monotonic() - self._start < QUIET_SECONDS or not (sys.stderr and sys.stderr.isatty()):
                return
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
            self._bar = self._until_the_end(bar)
            self._task = bar.add_task(f"{self._kernel} ({self._programs} programs)", total=self._programs)
        self._bar.update(self._task, completed=min(started, self._programs) - 1)
