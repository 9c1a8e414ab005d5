"""A kernel's instructions, decoded once for all the checks that read them."""

import weakref
from collections.abc import Mapping

import numpy as np

from emu.isa.interface import Instruction
from emu.machine.executable import Counts, Executable

# Only the latest executable's are kept, since they take much memory.
_LATEST: "weakref.WeakKeyDictionary[Executable, dict[int, Instruction]]" = weakref.WeakKeyDictionary()


def describe(executable: Executable, index: int) -> Instruction:
    if (known := _LATEST.get(executable)) is None:
        _LATEST.clear()
        known = _LATEST[executable] = {}
    if index not in known:
        known[index] = executable.describe(index)
    return known[index]


def instructions_run(executable: Executable, counts: Counts) -> Mapping[int, Instruction]:
    return {index: describe(executable, index) for index in np.flatnonzero(counts).tolist()}
