"""An emulated GPU, and which one is in use."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from emu.errors import UsageError
from emu.machine.address_space import DEVICE_ADDRESSES, Addresses
from emu.machine.dispatch import Dispatch
from emu.machine.journal import Journal
from emu.machine.memory import Watch
from emu.machine.scheduler import Schedule, execute
from emu.runtime.launch_record import ExecutedLaunch, InterpretedLaunch, Launch
from emu.runtime.options import Options
from emu.runtime.progress import LaunchProgress
from emu.runtime.tally import Tally
from emu.tl_interpreter.launch import Call, interpret

KEPT_LAUNCHES = 1000

Work = Dispatch | Call


class Device:
    """What `with emu.device(...)` gives."""

    def __init__(self, options: Options, tally: Tally | None) -> None:
        self.target = options.target.name
        self.launches: list[Launch] = []  # the latest KEPT_LAUNCHES, oldest first
        self._options, self._tally = options, tally
        self._journal: Journal | None = None
        self._on_launch: Callable[[Work], None] | None = None
        # A replay has memory of its own.
        self._addresses: Addresses = DEVICE_ADDRESSES
        self._watch: Watch | None = None


# Innermost last. Shared by all threads, as a real device is.
DEVICES: list[Device] = []
# Launches follow one another, as on a stream, which keeps atomics atomic across the user's threads.
_stream = threading.RLock()


def _renew_stream() -> None:
    global _stream
    _stream = threading.RLock()


os.register_at_fork(after_in_child=_renew_stream)


def active_options() -> Options:
    if not DEVICES:
        raise UsageError("no emulated device is active; this needs to be inside `with emu.device(...)`")
    return DEVICES[-1]._options


@cache
def notify_once(notice: str) -> None:
    print(f"emu: {notice}", file=sys.stderr)


def is_replaying() -> bool:
    return DEVICES[-1]._addresses is not DEVICE_ADDRESSES


def run_launch(work: Work) -> None:
    options, device = active_options(), DEVICES[-1]
    with _stream:
        with LaunchProgress(work.name, work.workgroups) as progress:
            schedule = Schedule(
                options.seed,
                options.threads,
                options.budget,
                stepper=os.environ.get("EMU_STEPPER") == "1",
                on_hold=device._journal.note if device._journal else None,
                on_progress=progress.update,
                addresses=device._addresses,
                watch=device._watch,
            )
            if isinstance(work, Dispatch):
                launch: Launch = ExecutedLaunch(work, execute(work, schedule))
            else:
                launch = InterpretedLaunch(work, interpret(work, schedule))
        if device._on_launch:
            device._on_launch(work)
        # A loop of equal launches shares one record, and so passes users' tests for leaks.
        device.launches += [next((last for last in device.launches[-1:] if launch._repeats(last)), launch)]
        del device.launches[:-KEPT_LAUNCHES]
        # A front end's report covers the devices that its script opens too.
        for tally in {outer._tally for outer in ([device] if is_replaying() else DEVICES) if outer._tally}:
            tally.add(launch)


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
