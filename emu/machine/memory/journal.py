"""The one way to take writes back: it remembers memory as it was before some launches."""

import numpy as np
from numpy.typing import NDArray

from emu.machine.memory.address_space import Allocation
from emu.machine.memory.global_memory import Region
from emu.machine.observers.observer import Hooks, Work


class Journal:
    def __init__(self) -> None:
        self._entries: dict[Allocation, tuple[Region, NDArray[np.uint8]]] = {}

    def observe(self, work: Work) -> Hooks:
        return Hooks(on_hold=self.note)

    def note(self, allocation: Allocation) -> None:
        """Before its first change."""
        if allocation not in self._entries and allocation.extent.size and (owner := allocation.pin()) is not None:
            region = Region(allocation.start, allocation.extent, owner)
            self._entries[allocation] = region, region.bytes.copy()

    def contents(self) -> dict[Allocation, NDArray[np.uint8]]:
        """A copy of what everything noted holds now."""
        return {allocation: region.bytes.copy() for allocation, (region, _) in self._entries.items()}

    def holds(self, contents: dict[Allocation, NDArray[np.uint8]]) -> bool:
        """Whether memory is as in `contents`, and unchanged where that has nothing."""
        return all(
            _are_equal(region.bytes, contents.get(key, before)) for key, (region, before) in self._entries.items()
        )

    def take_back(self, contents: dict[Allocation, NDArray[np.uint8]] | None = None) -> None:
        """To how it was before, or to `contents`."""
        for allocation, (region, before) in self._entries.items():
            if region.extent.writable:
                region.bytes[:] = (contents or {}).get(allocation, before)


def _are_equal(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    unit = np.uint8 if len(first) % 8 else np.uint64
    return np.array_equal(first.view(unit), second.view(unit))
