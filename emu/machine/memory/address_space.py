"""Gives each host storage a device address far from all others, so that an address tells its tensor."""

import bisect
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from emu.errors import EmuError
from emu.isa.interface import WINDOW_BITS

ADDRESS_BITS = 48
_FIRST = 16 << WINDOW_BITS  # lower windows are for the instruction set, and for Triton's scratch buffers
_LAST = 1 << ADDRESS_BITS
_CLOSEST_SPACING = 1 << 16


class Extent(NamedTuple):
    """Bytes of host memory."""

    address: int
    size: int
    writable: bool = True


@dataclass(frozen=True, eq=False)
class Allocation:
    start: int
    extent: Extent
    owner: "weakref.ref[Any]"
    measure: Callable[[Any], Extent]

    @property
    def end(self) -> int:
        return self.start + self.extent.size

    def pin(self) -> Any:
        """The owner, to keep while its memory is in use. None if it was freed or resized."""
        owner = self.owner()
        return owner if owner is not None and self.measure(owner) == self.extent else None


def fixed_allocation(start: int, contents: Any) -> Allocation:
    """An array of bytes at an address of the caller's choice. The caller keeps it alive."""

    def measure(array: Any) -> Extent:
        return Extent(array.ctypes.data, array.nbytes)

    return Allocation(start, measure(contents), weakref.ref(contents), measure)


class Addresses:
    """Allocations that do not overlap."""

    def __init__(self, allocations: Iterable[Allocation] = ()) -> None:
        self._by_start = sorted(allocations, key=lambda allocation: allocation.start)
        self._lock = threading.RLock()

    def neighbours(self, address: int) -> list[Allocation]:
        """The allocations that start next below (or at) and next above `address`."""
        with self._lock:
            position = self._position(address)
            return self._by_start[max(position - 1, 0) : position + 1]

    def _position(self, address: int) -> int:
        return bisect.bisect_right(self._by_start, address, key=lambda allocation: allocation.start)


class AddressSpace(Addresses):
    def __init__(self) -> None:
        super().__init__()
        self._by_owner: dict[int, Allocation] = {}
        # Collection can happen at any moment, so it only leaves a note.
        self._collected: list[int] = []
        self._cursor = _FIRST
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def rewind(self) -> None:
        """Hands out the lowest free addresses again, so that equal programs see equal addresses."""
        self._cursor = _FIRST

    def allocation(self, owner: Any, measure: Callable[[Any], Extent]) -> Allocation:
        extent, key = measure(owner), id(owner)
        with self._lock:
            known = self._by_owner.get(key)
            if known is not None and known.owner() is owner and known.extent == extent:
                return known
            self._forget(key)
            while self._collected:
                stale = self._collected.pop()
                if stale in self._by_owner and self._by_owner[stale].owner() is None:
                    self._forget(stale)
            reference = weakref.ref(owner, lambda _: self._collected.append(key))
            allocation = Allocation(self._find_room(extent.size), extent, reference, measure)
            self._by_owner[key] = allocation
            self._by_start.insert(self._position(allocation.start), allocation)
            return allocation

    def _forget(self, key: int) -> None:
        if allocation := self._by_owner.pop(key, None):
            del self._by_start[self._position(allocation.start) - 1]

    def _find_room(self, size: int) -> int:
        """Moves on through the space, so that a dangling pointer is unlikely to meet a new tensor."""
        spacing = 1 << min(WINDOW_BITS, ADDRESS_BITS - 1 - len(self._by_start).bit_length())
        while spacing >= _CLOSEST_SPACING:
            for _ in range((_LAST - _FIRST) // spacing):
                start = -(-self._cursor // spacing) * spacing
                low, high = start - spacing // 2, start + size + spacing // 2
                self._cursor = start + spacing if high < _LAST else _FIRST
                if high < _LAST and all(other.end <= low or other.start >= high for other in self.neighbours(start)):
                    return start
            spacing //= 2
        raise EmuError(f"no device addresses are left for {size} bytes")


# One for the process, because tensors and the pointer tables that lead to them outlive a device.
DEVICE_ADDRESSES = AddressSpace()
