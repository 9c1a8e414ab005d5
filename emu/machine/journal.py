"""Remembers memory as it was before some launches, so that they can be compared and taken back."""

import numpy as np
from numpy.typing import NDArray

from emu.machine.address_space import Allocation
from emu.machine.memory import Region


class Journal:
    def __init__(self) -> None:
        self._entries: dict[Allocation, tuple[Region, NDArray[np.uint8]]] = {}

    def note(self, allocation: Allocation) -> None:
        """Before its first change."""
        owner = allocation.pin()
        if allocation not in self._entries and owner is not None and allocation.extent.size:
            region = Region(allocation.start, allocation.extent, owner)
            self._entries[allocation] = region, region.bytes.copy()

    def contents(self) -> dict[Allocation, NDArray[np.uint8]]:
        """A copy of what everything noted holds now."""
        return {allocation: region.bytes.copy() for allocation, (region, _) in self._entries.items()}

    def take_back(self) -> None:
        for region, before in self._entries.values():
            if region.extent.writable:
                region.bytes[:] = before
