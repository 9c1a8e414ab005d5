"""An emulated GPU, and which one is in use."""

import os
import threading
from collections.abc import Callable

from emu.errors import UsageError
from emu.machine.dispatch import Dispatch
from emu.machine.scheduler import Schedule, execute
from emu.runtime.launch_record import Launch
from emu.runtime.options import Options

KEPT_LAUNCHES = 1000


class Device:
    """What `with emu.device(...)` gives."""

    def __init__(self, options: Options) -> None:
        self.target = options.target.name
        self.launches: list[Launch] = []  # the latest KEPT_LAUNCHES, oldest first
        self._options = options
        self._listeners: list[Callable[[Launch], None]] = []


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
    schedule = Schedule(options.seed, options.threads, options.budget, os.environ.get("EMU_STEPPER") == "1")
    with _stream:
        launch = Launch(dispatch, execute(dispatch, schedule))
        # A loop of equal launches shares one record, and so passes users' tests for leaks.
        device.launches += [next((last for last in device.launches[-1:] if launch._repeats(last)), launch)]
        del device.launches[:-KEPT_LAUNCHES]
        for listener in device._listeners:
            listener(launch)


def listen(device: Device, listener: Callable[[Launch], None]) -> None:
    device._listeners.append(listener)
