"""An emulated GPU, and which one is in use."""

import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from emu.checks.findings import Finding, folded
from emu.errors import FindingWarning, KernelFault, UnsupportedError, UsageError
from emu.machine.dispatch import Dispatch
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses
from emu.machine.memory.global_memory import Watch
from emu.machine.memory.journal import Journal
from emu.machine.scheduler import Counts, Schedule, Trace, trace
from emu.notices import notify_once
from emu.profile.tally import Tally
from emu.runtime.launch.progress import LaunchProgress
from emu.runtime.launch.record import ExecutedLaunch, InterpretedLaunch, LaunchRecord
from emu.runtime.options import Options
from emu.tl_interpreter.adapter import CompilationError
from emu.tl_interpreter.launch import Call, interpret
from emu.tl_interpreter.program import NeedsAssembly

KEPT_LAUNCHES = 1000

Work = Dispatch | Call
# Changes the schedule of a launch, and may ask for its counts.
Inspector = Callable[[Dispatch, Schedule], tuple[Schedule, Callable[[Counts], None] | None]]


class Device:
    """What `with emu.device(...)` gives."""

    def __init__(self, options: Options, tally: Tally | None) -> None:
        self.target = options.target.name
        self.launches: list[LaunchRecord] = []  # the latest KEPT_LAUNCHES, oldest first
        self._options, self._tally = options, tally
        self._journal: Journal | None = None
        self._on_launch: Callable[[Work], None] | None = None
        self._is_observed = True
        # A replay has memory of its own.
        self._addresses: Addresses = DEVICE_ADDRESSES
        self._watch: Watch | None = None


# Innermost last. Shared by all threads, as a real device is.
DEVICES: list[Device] = []
INSPECTORS: list[Inspector] = []  # of every launch, on any device
# Launches follow one another, as on a stream, which keeps atomics atomic across the user's threads.
_stream = threading.RLock()


def _renew_stream() -> None:
    global _stream
    _stream = threading.RLock()


os.register_at_fork(after_in_child=_renew_stream)


def is_emulating() -> bool:
    return bool(DEVICES)


def active_options() -> Options:
    if not DEVICES:
        raise UsageError("no emulated device is active; this needs to be inside `with emu.device(...)`")
    return DEVICES[-1]._options


def is_replaying() -> bool:
    return is_emulating() and DEVICES[-1]._addresses is not DEVICE_ADDRESSES


def _schedule(progress: LaunchProgress) -> Schedule:
    options, device = active_options(), DEVICES[-1]
    return Schedule(
        options.seed,
        options.threads,
        options.budget,
        stepper=os.environ.get("EMU_STEPPER") == "1",
        on_hold=device._journal.note if device._journal else None,
        on_progress=progress.update,
        addresses=device._addresses,
        watch=device._watch,
    )


def false_hints(call: Call) -> list[Finding]:
    """From a run on the tl engine, whose writes are taken back."""
    found: dict[Any, Finding] = {}
    with _stream, LaunchProgress(call.name, call.workgroups) as progress:
        try:
            interpret(call, _schedule(progress), found)
        except KernelFault:
            pass  # the launch itself will report it
        except (NeedsAssembly, UnsupportedError, CompilationError) as obstacle:
            notify_once(f"the hints of kernel {call.name} are not all checked: {obstacle}")
    return [replace(finding, kernel=call.name) for finding in found.values()]


def _inspect(dispatch: Dispatch, schedule: Schedule) -> Trace:
    endings = []
    for inspector in INSPECTORS:
        schedule, ending = inspector(dispatch, schedule)
        endings.append(ending)
    run = trace(dispatch, schedule)
    for ending in filter(None, endings):
        ending(run.counts)
    return run


def _execute(dispatch: Dispatch, schedule: Schedule, checks: frozenset[str]) -> tuple[Trace, list[Finding]]:
    if INSPECTORS:
        return _inspect(dispatch, schedule), []
    if not checks - {"hint"}:
        return trace(dispatch, schedule), []
    from emu.checks.races.check import run_checked  # loads numba

    return run_checked(dispatch, schedule, checks)


def _tallies() -> set[Tally]:
    """A front end's report covers the devices that its script opens too."""
    return {device._tally for device in (DEVICES[-1:] if is_replaying() else DEVICES) if device._tally}


def _publish(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    kept = tuple(finding for finding in folded(findings) if not finding.is_suppressed)
    for finding in kept:
        # A device that a script opens for itself gives its findings to that script.
        if tally := DEVICES[-1]._tally:
            tally.add_finding(finding)
        else:
            warnings.warn(str(finding), FindingWarning, stacklevel=1)
    return kept


def _run_unobserved(work: Work, schedule: Schedule) -> None:
    if isinstance(work, Call):
        interpret(work, schedule)
    elif failure := trace(work, schedule).failure:
        raise failure


def run_launch(work: Work, findings: Sequence[Finding] = ()) -> None:
    """`findings` are those made beforehand."""
    device = DEVICES[-1]
    if INSPECTORS and (isinstance(work, Call) or device._options.checks - {"hint"}):
        raise UsageError("the layout debugger needs the isa engine, and cannot share a launch with the checks")
    with _stream:
        with LaunchProgress(work.name, work.workgroups) as progress:
            if not device._is_observed:
                _run_unobserved(work, _schedule(progress))
                return
            if isinstance(work, Dispatch):
                run, more = _execute(work, _schedule(progress), active_options().checks)
                kept = _publish([*findings, *more])
                if run.failure:
                    raise run.failure
                launch: LaunchRecord = ExecutedLaunch(work, run.counts)
            else:
                kept = _publish(findings)
                launch = InterpretedLaunch(work, interpret(work, _schedule(progress)))
        launch.findings = kept
        if device._on_launch:
            device._on_launch(work)
        # A loop of equal launches shares one record, and so passes users' tests for leaks.
        device.launches += [next((last for last in device.launches[-1:] if launch._repeats(last)), launch)]
        del device.launches[:-KEPT_LAUNCHES]
        for tally in _tallies():
            tally.add(launch)


@contextmanager
def inspecting(inspector: Inspector) -> Iterator[None]:
    INSPECTORS.append(inspector)
    try:
        yield
    finally:
        INSPECTORS.remove(inspector)


@contextmanager
def unobserved() -> Iterator[None]:
    """Launches are not checked, and leave no record, finding or tally. Other threads' launches wait."""
    with _stream:
        device = DEVICES[-1]
        device._is_observed = False
        try:
            yield
        finally:
            device._is_observed = True


@contextmanager
def journaling(journal: Journal, on_launch: Callable[[Work], None] | None = None) -> Iterator[None]:
    """Other threads' launches wait, so that taking these back cannot undo theirs."""
    with _stream:
        device = DEVICES[-1]
        if device._journal:
            raise UsageError("autotuning configs cannot be compared while a graph is captured; launch once before")
        device._journal, device._on_launch = journal, on_launch
        try:
            yield
        finally:
            device._journal = device._on_launch = None
