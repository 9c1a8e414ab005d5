"""Sets up the shadow of one run, and feeds it the log."""

import numpy as np

from emu.checks.races.barriers import Progress
from emu.checks.races.following import Launch, Occupant, Resident, follow
from emu.checks.races.knowledge import Graph
from emu.checks.races.order import Clocks
from emu.checks.races.records import Records, dtype_of, single
from emu.checks.races.shadow import UNWRITTEN, Region, Shadow
from emu.checks.races.suspects import Suspects, kept_so_far
from emu.machine.dispatch import Dispatch
from emu.machine.memory.address_space import Allocation
from emu.machine.observers.ledger import Log
from emu.machine.state import GroupState

_NO_GROUP = -1


def _lay_out(extents: list[tuple[int, int]], shifts: list[int]) -> tuple[Records, int]:
    """Returns a region for each start and size, and then an empty one; and how many cells they have in all."""
    regions = np.zeros(len(extents) + 1, dtype_of(Region))
    cell_count = 0
    for number, ((start, byte_count), shift) in enumerate(zip(extents, shifts, strict=True)):
        region: Region = regions[number]
        region.start = start
        region.byte_count = byte_count
        region.shift = shift
        region.needed_shift = UNWRITTEN
        region.first_cell = cell_count
        if shift != UNWRITTEN:
            cell_count += (byte_count >> shift) + 1
    regions[-1].shift = UNWRITTEN
    return regions, cell_count


class Tracker:
    """`shifts` gives the width of cells: for shared memory, and then for each allocation.

    They are only a guess. If `needed_shifts` has a lower one after the run, the suspects are not to be trusted.
    """

    def __init__(self, dispatch: Dispatch, allocations: list[Allocation], shifts: list[int]) -> None:
        executable = dispatch.executable
        instruction_count = executable.row_count
        shared_bytes = dispatch.geometry().shared_bytes
        polls = executable.orders_workgroups
        waves_per_workgroup = dispatch.wave_count
        self._workgroups_per_group = dispatch.cluster_size
        self._waves_per_group = dispatch.cluster_waves

        shared_regions, shared_cells = _lay_out([(0, shared_bytes)], shifts[:1])
        global_regions, global_cells = _lay_out([(item.start, item.extent.size) for item in allocations], shifts[1:])
        self._launch = Launch(
            shared_region=shared_regions[0],
            global_regions=global_regions,
            global_shadow=Shadow.empty(global_cells, self._waves_per_group),
            graph=Graph.empty(self._waves_per_group),
            suspects=Suspects.empty(instruction_count),
            waves_per_workgroup=waves_per_workgroup,
            shared_cells_per_workgroup=shared_cells,
            releases_by_fence=executable.code.announces_releases,
            polls=polls,
        )
        self._residents: dict[GroupState, Resident] = {}

    def follow(self, log: Log, state: GroupState) -> None:
        """Follows what the group in `state` has logged since the last call."""
        if state not in self._residents:
            self._residents[state] = self._new_resident()
        follow(log, self._launch, self._residents[state])

    def _new_resident(self) -> Resident:
        occupant: Occupant = single(Occupant)
        occupant.group = _NO_GROUP
        shared_cells = self._launch.shared_cells_per_workgroup * self._workgroups_per_group
        return Resident(
            occupant=occupant,
            clocks=Clocks.empty(self._waves_per_group),
            shared_shadow=Shadow.empty(shared_cells, self._waves_per_group),
            progress=np.zeros(self._waves_per_group, dtype_of(Progress)),
        )

    @property
    def needed_shifts(self) -> list[int]:
        regions = [self._launch.shared_region, *self._launch.global_regions[:-1]]
        return [int(region.needed_shift) for region in regions]

    @property
    def suspects(self) -> Records:
        """An array of `Suspect`, in the order in which they were noted."""
        return kept_so_far(self._launch.suspects)
