"""How often each statement runs on one thread."""

import ctypes

import numpy as np

from emu.machine.executable import Counts, Executable
from emu.machine.executors.tables import HandlerTables


class Tally:
    """The run loop notes only where a stretch of statements starts and ends. Summing those changes gives the counts."""

    def __init__(self, executable: Executable, tables: HandlerTables, has_spare_core: bool) -> None:
        self._executable, self._tables, self._has_spare_core = executable, tables, has_spare_core
        self._changes = np.zeros(executable.row_count + 1, np.int64)
        self.address = ctypes.addressof(ctypes.c_int64.from_buffer(self._changes.data))  # quicker than NumPy's way
        self._promoted: Counts | None = None

    def counts(self) -> Counts:
        return np.add.accumulate(self._changes[:-1]).view(np.uint64)

    def add(self, index: int) -> None:
        self._changes[index] += 1
        self._changes[index + 1] -= 1

    def adopt(self, other: "Tally") -> None:
        self.promote()
        self._changes += other._changes
        self._promoted = self.counts()

    def promote(self) -> None:
        """Lets what has run since the last call count towards compiling blocks."""
        if not self._tables.stepped:
            counts, earlier = self.counts(), self._promoted
            fresh = counts if earlier is None else counts - earlier
            self._executable.hot_blocks.count(fresh, self._tables, self._has_spare_core)
            self._promoted = counts
