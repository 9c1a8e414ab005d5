"""Sets up the shadow of one run, and feeds it the log."""

import numpy as np

from emu.checks.races import shadow
from emu.checks.races.following import follow
from emu.checks.races.order import Clocks, Graph, Words
from emu.checks.races.shadow import Cells, Resident, Shared, Suspects, Touch, Trouble
from emu.machine.dispatch import Dispatch
from emu.machine.memory.address_space import Allocation
from emu.machine.observers.ledger import Log, sparse_zeros
from emu.machine.state import GroupState
from emu.targets import Feature

_MOST_SUSPECTS = 1 << 26
# An output is usually written whole, and faulting in its cells page by page would take a third of the time.
_DENSE_BYTES = 1 << 28


def _cells(count: int, wave_count: int) -> Cells:
    readers = min(wave_count, shadow.MOST_READERS) + 1
    return Cells(
        sparse_zeros((count, shadow.CELL_WORDS), dense_bytes=_DENSE_BYTES),
        sparse_zeros((readers, count, len(Touch._fields))),
        sparse_zeros((count, shadow.ATOMIC_WORDS)),
    )


class Tracker:
    """`shifts` gives the width of cells: for LDS, and then for each allocation. They are only a guess."""

    def __init__(self, dispatch: Dispatch, allocations: list[Allocation], shifts: list[int]) -> None:
        executable, self._dispatch = dispatch.executable, dispatch
        extents = [(0, dispatch.geometry().shared_bytes), *((item.start, item.extent.size) for item in allocations)]
        counts = [
            0 if shift == shadow.UNWRITTEN else (size >> shift) + 1
            for (_, size), shift in zip(extents, shifts, strict=True)
        ]
        firsts = np.cumsum([0, 0, *counts[1:]])
        rows = [
            (*extent, shift, shadow.UNWRITTEN, first)
            for extent, shift, first in zip(extents, shifts, firsts, strict=False)
        ]
        self._shared = Shared(
            # An empty one last, so that there is always one of global memory.
            np.array([*rows, (0, 0, shadow.UNWRITTEN, 0, 0)], np.int64),
            _cells(firsts[-1], dispatch.cluster_waves),
            Graph.empty(dispatch.cluster_waves),
            Suspects(
                sparse_zeros((_MOST_SUSPECTS, shadow.SUSPECT_WORDS)),
                np.zeros((executable.row_count, len(Trouble)), np.int64),
            ),
            dispatch.wave_count,
            counts[0],
            executable.target.has(Feature.GFX940) or executable.target.has(Feature.GFX1250),
            executable.orders_workgroups,
        )
        self._residents: dict[GroupState, Resident] = {}

    def follow(self, log: Log, block: GroupState) -> None:
        if len(log):
            if block not in self._residents:
                waves = self._dispatch.cluster_waves
                lds = _cells(self._shared.lds_cells * self._dispatch.cluster_size, waves)
                self._residents[block] = Resident(
                    np.full(2, -1), Clocks.empty(waves), lds, np.zeros((waves, 3), np.int64)
                )
            follow(log, self._shared, self._residents[block])

    @property
    def needed_shifts(self) -> list[int]:
        return self._shared.memories[:-1, shadow.NEEDED].tolist()

    @property
    def suspects(self) -> Words:
        rows = self._shared.suspects.rows
        return rows[1:][: rows[0, 0]]
