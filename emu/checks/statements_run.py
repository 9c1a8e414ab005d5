"""The instructions that a launch has run, decoded once for all the checks that read them."""

import weakref
from collections.abc import Mapping

import numpy as np

from emu.isa.interface import Instruction
from emu.machine.executable import Counts, Executable

# Only the latest executable's are kept, since they take much memory.
_LATEST: "weakref.WeakKeyDictionary[Executable, dict[int, Instruction]]" = weakref.WeakKeyDictionary()


def instructions_run(executable: Executable, counts: Counts) -> Mapping[int, Instruction]:
    known = _LATEST.get(executable, {})
    ran = {index: known.get(index) or executable.describe(index) for index in np.flatnonzero(counts).tolist()}
    _LATEST.clear()
    _LATEST[executable] = ran
    return ran
