"""The global memory of one launch."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from ctypes import c_uint64
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.isa.interface import WINDOW_BITS, Host, OwnMemory, SourceLine
from emu.machine.memory.address_space import ADDRESS_BITS, DEVICE_ADDRESSES, Addresses, Allocation, Extent

WINDOW_COUNT = 1 << (ADDRESS_BITS - WINDOW_BITS)


class RegionRecord(ctypes.Structure):
    """What native code knows of a region. Never changed once it is in the table."""

    _fields_ = [
        ("start", c_uint64),
        ("size", c_uint64),
        ("writable_size", c_uint64),
        ("host", c_uint64),
        ("next", c_uint64),  # address of another record in the same window, or 0
    ]


@dataclass(frozen=True, eq=False)
class Region:
    start: int
    extent: Extent
    owner: Any  # keeps the memory alive
    allocation: Allocation | None = None  # if it is a tensor's

    @property
    def end(self) -> int:
        return self.start + self.extent.size

    @cached_property
    def bytes(self) -> NDArray[np.uint8]:
        return np.frombuffer(
            memoryview((ctypes.c_uint8 * self.extent.size).from_address(self.extent.address)), np.uint8
        )


@dataclass
class Watch:
    """Finds the line that last wrote a byte."""

    address: int
    writer: tuple[SourceLine, ...] | None = None
    is_hit: bool = False  # by the instruction that is running

    def is_within(self, starts: Any, size: int) -> bool:
        return bool(np.any((starts <= self.address) & (starts > self.address - size)))


class GlobalMemory:
    """Holds the arguments from the start, and any other live tensor from its first access.

    Native code sees only what is held, so nothing that it touches can be freed under it.
    """

    def __init__(
        self,
        on_hold: Callable[[Allocation], None] | None = None,
        addresses: Addresses = DEVICE_ADDRESSES,
        watches: Sequence[Watch] = (),
    ) -> None:
        self._on_hold, self.addresses, self.watches = on_hold, addresses, watches
        self._table = np.zeros(WINDOW_COUNT, np.uint64)
        self.table_address = self._table.ctypes.data
        self._regions: dict[int, list[tuple[Region, RegionRecord]]] = {}
        self._lock = threading.Lock()
        self.host: Host | None = None

    def add_own(self, memory: OwnMemory) -> None:
        contents = memory.contents
        self._add(Region(memory.address, Extent(contents.ctypes.data, contents.nbytes, memory.is_writable), contents))

    def hold(self, allocation: Allocation) -> None:
        if (owner := allocation.pin()) is not None and self._held(allocation.start) is None:
            if self._on_hold:
                self._on_hold(allocation)
            self._add(Region(allocation.start, allocation.extent, owner, allocation))

    def find(self, address: int) -> Region | None:
        if self._held(address) is None:
            for allocation in self.addresses.neighbours(address):
                if allocation.start <= address < allocation.end:
                    self.hold(allocation)
        return self._held(address)

    def note_write(self, starts: Any, size: int) -> None:
        for watch in self.watches:
            watch.is_hit |= watch.is_within(starts, size)

    def _held(self, address: int) -> Region | None:
        regions = self._regions.get(address >> WINDOW_BITS, ())
        return next((region for region, _ in regions if region.start <= address < region.end), None)

    def _add(self, region: Region) -> None:
        host, size, writable = region.extent
        # Native code then leaves its writes to the stepper.
        writable &= not any(region.start <= watch.address < region.end for watch in self.watches)
        with self._lock:
            for window in range(region.start >> WINDOW_BITS, (region.end >> WINDOW_BITS) + 1):
                record = RegionRecord(region.start, size, size * writable, host, int(self._table[window]))
                self._regions.setdefault(window, []).append((region, record))
                self._table[window] = ctypes.addressof(record)
