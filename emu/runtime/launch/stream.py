"""Runs launches one after another, each with its list of observers. Every launch of a device comes through here."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from emu import clock
from emu.checks.check import Check, checks_named
from emu.errors import UsageError
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.memory.journal import Journal
from emu.machine.observers.observer import Observer
from emu.machine.run import Run
from emu.runtime.active import Device, active_device, active_observers, active_options, is_private, observing
from emu.runtime.launch.host_tensors import host_tensor_findings
from emu.runtime.launch.progress import LaunchProgress
from emu.runtime.launch.record import LaunchRecord
from emu.runtime.reporting import publish
from emu.tl_interpreter.hint_check import HintCheck
from emu.tl_interpreter.launch import Call, interpret

KEPT_LAUNCHES = 1000

# Launches follow one another, as on a stream, which keeps atomics atomic across the user's threads.
_stream = threading.RLock()


def _renew_stream() -> None:
    global _stream
    _stream = threading.RLock()


os.register_at_fork(after_in_child=_renew_stream)


@clock.charged_to(clock.EMULATOR)
def run_launch(work: Dispatch | Call, hinted: Call | None = None) -> None:
    """`hinted` is the same launch for the tl engine, if it has hints to check."""
    if not work.workgroups:
        return
    device = active_device()
    options, is_stepping = device._options, os.environ.get("EMU_STEPPER") == "1"
    schedule = Schedule(options.seed, options.threads, options.budget, is_stepping, device._addresses)
    with _stream, clock.counted_within_imports(), LaunchProgress() as progress:
        checks = [] if is_private() else _checks_of(work, hinted, schedule, progress)
        misplaced = [] if is_private() else host_tensor_findings(work, options)
        observers = [progress, *checks, *active_observers()]
        try:
            if isinstance(work, Dispatch):
                outcome = Run(work, schedule, observers).finish()
            else:
                outcome = interpret(work, schedule, observers)
        finally:
            # A check may have finished before the launch was interrupted.
            findings = publish(device, misplaced + [finding for check in checks for finding in check.findings])
        if outcome.failure:
            raise outcome.failure
        if not is_private():
            _keep(device, LaunchRecord(work, outcome, findings))


def _checks_of(work: Dispatch | Call, hinted: Call | None, schedule: Schedule, progress: Observer) -> list[Check]:
    checks: list[Check] = [HintCheck(hinted, schedule, progress)] if hinted else []
    if isinstance(work, Dispatch):
        checks += checks_named(active_options().checks, schedule, progress)
    return checks


def _keep(device: Device, record: LaunchRecord) -> None:
    # A loop of equal launches keeps one record, and so passes users' tests for leaks.
    is_repeat = device.launches and record._repeats(device.launches[-1])
    device.launches.append(device.launches[-1] if is_repeat else record)
    del device.launches[:-KEPT_LAUNCHES]


def is_journaling() -> bool:
    return any(isinstance(observer, Journal) for observer in active_observers())


@contextmanager
def journaling(journal: Journal, *others: Observer, is_private: bool = False) -> Iterator[None]:
    """Other threads' launches wait, so that taking these back cannot undo theirs."""
    with _stream:
        if is_journaling():
            raise UsageError("autotuning configs cannot be compared while a graph is captured; launch once before")
        with observing(journal, *others, is_private=is_private):
            yield
