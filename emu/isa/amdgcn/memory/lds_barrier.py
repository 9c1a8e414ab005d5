"""A barrier that lives in eight bytes of LDS (CDNA5 manual, 11.2.2)."""

import numpy as np

from emu.isa.interface import Access, Role, Space, Wave
from emu.native.lanes import Lanes, broadcast

# The manual lists five widths for the pending count and leaves the choice to the driver. Triton assumes this one.
_COUNT_BITS = 29
_COUNT_MASK = (1 << _COUNT_BITS) - 1


def arrive(old: Lanes, arrivals: Lanes) -> Lanes:
    """A count that goes below zero borrows from the phase above it, and starts again."""
    state = (old - arrivals) & 0xFFFFFFFF
    restarted = (state & (0xFFFFFFFF ^ _COUNT_MASK)) | (old >> 32 & 0xFFFF)
    return (old >> 32 << 32) | np.where(state >> (_COUNT_BITS - 1) & 1 != 0, restarted, state)


def arrive_once(wave: Wave, addresses: Lanes, mask: Lanes) -> None:
    """For each lane in `mask`."""
    wave.update(
        Access(Space.SHARED, addresses, mask, 8, role=Role.BARRIER), arrive, [broadcast(np.uint64(1), wave.size)]
    )
