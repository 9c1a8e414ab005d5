"""An emulated GPU, and which one is in use."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from emu.errors import UsageError
from emu.machine.dispatch import Dispatch
from emu.machine.journal import Journal
from emu.machine.scheduler import Schedule, execute
from emu.runtime.launch_record import Launch
from emu.runtime.options import Options
from emu.runtime.progress import LaunchProgress
from emu.runtime.tally import Tally

KEPT_LAUNCHES = 1000


class Device:
    """What `with emu.device(...)` gives."""

    def __init__(self, options: Options, tally: Tally | None) -> None:
        self.target = options.target.name
        self.launches: list[Launch] = []  # the latest KEPT_LAUNCHES, oldest first
        self._options, self._tally = options, tally
        self._journal: Journal | None = None
        self._on_launch: Callable[[Dispatch], None] | None = None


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


def run_launch(dispatch: Dispatch) -> None:
    options, device = active_options(), DEVICES[-1]
    with _stream:
        with LaunchProgress(dispatch.program.name, dispatch.workgroups) as progress:
            steps = os.environ.get("EMU_STEPPER") == "1"
            on_hold = device._journal.note if device._journal else None
            schedule = Schedule(options.seed, options.threads, options.budget, steps, on_hold, progress.update)
            launch = Launch(dispatch, execute(dispatch, schedule))
        if device._on_launch:
            device._on_launch(dispatch)
        # A loop of equal launches shares one record, and so passes users' tests for leaks.
        device.launches += [next((last for last in device.launches[-1:] if launch._repeats(last)), launch)]
        del device.launches[:-KEPT_LAUNCHES]
        # A front end's report covers the devices that its script opens too.
        for tally in {outer._tally for outer in DEVICES if outer._tally}:
            tally.add(launch)


@contextmanager
def journaling(journal: Journal, on_launch: Callable[[Dispatch], None] | None = None) -> Iterator[None]:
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
