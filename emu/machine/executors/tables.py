"""An executable's handlers, as the run loop finds them: a table for each mode."""

import numpy as np
from numpy.typing import NDArray


class HandlerTables:
    """Every entry starts as the handler that declines. Those marked as `stepped` stay so."""

    def __init__(self, stepped: NDArray[np.bool_], mode_count: int, declining: int, observes: bool) -> None:
        self.observes, self._stepped = observes, stepped
        self._declining = np.full(len(stepped), declining, np.uint64)
        self._addresses = np.full(mode_count, self._declining.ctypes.data, np.uint64)
        self._tables: dict[int, NDArray[np.uint64]] = {}
        self.address = self._addresses.ctypes.data

    def lacks(self, index: int, mode: int) -> bool:
        return not self._stepped[index] and self._tables.get(mode, self._declining)[index] == self._declining[index]

    def install(self, places: NDArray[np.bool_], mode: int, handler: int) -> None:
        # Two threads may both get here, and the table that one is running must not be freed.
        table = self._tables.setdefault(mode, self._declining.copy())
        self._addresses[mode] = table.ctypes.data
        table[places & ~self._stepped] = handler
