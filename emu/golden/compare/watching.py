"""Runs a captured launch again to see where it stores. Both engines ask a watch about every write to its storage."""

from typing import Any

import numpy as np

from emu.golden.capture.launches import CapturedLaunch, Marks
from emu.golden.compare.sides import Replay, run_on
from emu.machine.memory.global_memory import Watch
from emu.machine.observers.observer import Hooks
from emu.runtime.options import Options


class _EveryWrite(Watch):
    def __init__(self, address: int, size: int) -> None:
        super().__init__(address)
        self.marks = np.zeros(size, bool)

    def is_within(self, starts: Any, size: int) -> bool:
        offsets = np.asarray(starts, np.int64).ravel() - self.address
        offsets = offsets[(offsets >= 0) & (offsets < len(self.marks))]
        if len(offsets):
            self.note(offsets, size)
        return False

    def note(self, offsets: Any, size: int) -> None:
        np.put(self.marks, offsets[:, None] + np.arange(size), True, mode="clip")


class _Written(BaseException):
    """Ends a run. It is no error of the kernel's, so no engine may catch it."""


class _FirstWrite(_EveryWrite):
    def note(self, offsets: Any, size: int) -> None:
        raise _Written(self.address)


def stored_on(side: Options, launch: CapturedLaunch, among: Marks) -> Marks:
    """Those of the marked bytes that it stores. This is slow on the isa engine, where the stepper makes each store."""
    watches = [_EveryWrite(address, len(marks)) for address, marks in among.items()]
    if watches:
        run_on(side, launch, observers=[Hooks(watch=watch) for watch in watches])
    stored = {watch.address: watch.marks & among[watch.address] for watch in watches}
    return {address: marks for address, marks in stored.items() if marks.any()}


def written_storages(side: Options, launch: CapturedLaunch, among: Marks) -> tuple[Marks, Replay]:
    """Those that it stores anything in, and its result. It starts again after each find, so that stores stay quick."""
    written: Marks = {}
    while True:
        watches = [_FirstWrite(address, len(marks)) for address, marks in among.items() if address not in written]
        try:
            return written, run_on(side, launch, observers=[Hooks(watch=watch) for watch in watches])
        except _Written as found:
            (address,) = found.args
            written[address] = among[address]
