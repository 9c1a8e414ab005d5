"""Walks the log of a launch, and hands each event to the shadow or to the clocks. Compiled by numba."""

from typing import NamedTuple

from emu.checks.races import accesses, barriers, order
from emu.checks.races.accesses import Access
from emu.checks.races.bits import has_bit, has_several_bits
from emu.checks.races.compiling import compiled, entry_point, inlined
from emu.checks.races.events import (
    Event,
    active_lanes,
    address_bounds,
    address_of,
    changes_bytes,
    event_at,
    is_atomic,
    is_read,
)
from emu.checks.races.knowledge import Graph
from emu.checks.races.order import Clocks
from emu.checks.races.records import Record, Records, Words, clear
from emu.checks.races.shadow import UNWRITTEN, Region, Shadow, fit_cells_to_write, holds, region_at
from emu.checks.races.suspects import Location, Suspects
from emu.checks.races.touches import MOST_GROUPS, MOST_LANE_BYTES, Touch
from emu.isa.interface import Role, Sync
from emu.machine.observers.ledger import MOST_LANES, EventKind


class Launch(NamedTuple):
    """What is kept for the whole launch."""

    shared_region: Region
    global_regions: Records  # of `Region`; the last is empty, and stands for all other addresses
    global_shadow: Shadow
    graph: Graph
    suspects: Suspects
    waves_per_workgroup: int
    shared_cells_per_workgroup: int
    releases_by_fence: bool  # otherwise a release leaves no mark in the code, and each write that publishes is one
    polls: bool  # whether the kernel may wait for another workgroup


class Occupant(Record):
    group: int
    has_news: bool  # whether a release would have anything to publish


class Resident(NamedTuple):
    """What is kept for one group while it runs. The next group in its place uses it again."""

    occupant: Occupant
    clocks: Clocks
    shared_shadow: Shadow
    progress: Records  # of `barriers.Progress`, for each wave


@compiled
def _start_group(resident: Resident, group: int) -> None:
    if group >= MOST_GROUPS:
        raise MemoryError("the launch has more programs than the checks can hold")
    resident.occupant.group = group
    resident.occupant.has_news = False
    order.restart(resident.clocks)
    clear(resident.shared_shadow.cells)
    clear(resident.progress)


@inlined
def _follow_sync(event: Event, launch: Launch, resident: Resident) -> None:
    sync, name, graph, clocks = event.role, event.size, launch.graph, resident.clocks
    first_wave = event.wave - event.wave % launch.waves_per_workgroup
    workgroup = range(first_wave, first_wave + launch.waves_per_workgroup)
    if sync == Sync.SIGNAL:
        order.arrive(graph, clocks, name, event.wave, event.time)
    elif sync == Sync.WORKGROUP_SIGNAL or sync == Sync.BARRIER:
        order.arrive(graph, clocks, name, event.wave, event.time)
        barriers.note_arrival(resident.progress, launch.suspects, event, workgroup)
        if sync == Sync.BARRIER:
            order.block(clocks, event.wave)
    elif sync == Sync.COMPLETION:
        order.complete(clocks, name)
    elif sync == Sync.WAIT:
        order.leave(graph, clocks, name, event.wave)
    elif sync == Sync.END:
        barriers.note_end(resident.progress, launch.suspects, event, workgroup)
    elif sync == Sync.ACQUIRE:
        # What a group has acquired, it passes on.
        if graph.totals.nodes > 0:
            resident.occupant.has_news = True
        order.acquire(graph, clocks, event.wave)
    elif sync == Sync.RELEASE and resident.occupant.has_news:
        order.release(graph, clocks, event.group, event.wave, event.time)


@inlined
def _reads_only_an_input(event: Event, regions: Records) -> bool:
    """Whether it is a read whose every lane, active or not, is within one region that nothing writes."""
    if event.kind != EventKind.READ or event.in_shared:
        return False
    region = region_at(regions, address_of(event, 0))
    if region.shift != UNWRITTEN:
        return False
    lowest, highest = address_bounds(event)
    return lowest >= region.start and highest < region.start + region.byte_count


@inlined
def _publishes(event: Event, launch: Launch) -> bool:
    """Whether it is a write through which other groups can acquire what its wave has released."""
    if event.in_shared or is_read(event):
        return False
    # Some targets store an atomic flag with a plain instruction.
    may_set_a_flag = launch.polls and event.kind == EventKind.WRITE and not has_several_bits(active_lanes(event))
    return is_atomic(event) or may_set_a_flag


@inlined
def _touch_of(event: Event, lane: int, offset: int) -> Touch:
    return Touch(
        time=event.time,
        group=event.group,
        wave=event.wave,
        instruction=event.instruction,
        lanes=1 << lane,
        offset=offset % MOST_LANE_BYTES,
        is_transfer=event.role == Role.ISSUED or event.role == Role.LANDED,
    )


@inlined
def _follow_lane(event: Event, access: Access, lane: int, region: Region, first_cell: int, start: int) -> None:
    """Touches each cell of the lane's bytes. They begin at byte `start` of the region."""
    shift, width = region.shift, 1 << region.shift
    last = min(start + event.size, region.byte_count) - 1
    for index in range(start >> shift, (last >> shift) + 1):
        number, cell_start = first_cell + index, index << shift
        offset = max(cell_start - start, 0)
        touch = _touch_of(event, lane, offset)
        if not accesses.try_shortcut(access, number, touch):
            where = Location(event.in_shared, region.start + cell_start, width)
            is_changed = not access.is_read and changes_bytes(event, lane, offset, width)
            accesses.follow_touch(access, number, where, touch, is_changed)


@inlined
def _follow_access(event: Event, launch: Launch, resident: Resident) -> None:
    publishes = _publishes(event, launch)
    access = Access(
        role=event.role,
        in_shared=event.in_shared,
        is_read=is_read(event),
        is_atomic=is_atomic(event),
        publishes=publishes,
        is_plain=event.role == Role.PLAIN and not is_atomic(event) and not publishes,
        shadow=resident.shared_shadow if event.in_shared else launch.global_shadow,
        graph=launch.graph,
        clocks=resident.clocks,
        suspects=launch.suspects,
    )
    lanes = active_lanes(event)
    if access.publishes and lanes != 0 and resident.occupant.has_news and not launch.releases_by_fence:
        order.release(launch.graph, resident.clocks, event.group, event.wave, event.time)
    if event.size == 0:
        return

    # In a cluster, the cells of each workgroup's shared memory follow those of the one before.
    first_shared_cell = (event.wave // launch.waves_per_workgroup) * launch.shared_cells_per_workgroup
    region: Region = launch.shared_region if event.in_shared else launch.global_regions[-1]
    for lane in range(MOST_LANES):
        if (lanes >> lane) == 0:
            break
        if not has_bit(lanes, lane):
            continue
        address = address_of(event, lane)
        if not event.in_shared and not holds(region, address):
            region = region_at(launch.global_regions, address)
        start = address - region.start
        if not access.is_read:
            fit_cells_to_write(region, start, event.size)
        # If the cells have proved too wide, the launch is run again with narrower ones.
        if region.shift == UNWRITTEN or region.shift > region.needed_shift:
            continue
        if not event.in_shared and not access.is_atomic:
            resident.occupant.has_news = True
        first_cell = first_shared_cell if event.in_shared else region.first_cell
        _follow_lane(event, access, lane, region, first_cell, start)


@entry_point
def follow(log: Words, launch: Launch, resident: Resident) -> None:
    """Follows a stretch of the log, all of whose events happened in the resident's place."""
    start = 0
    while start < len(log):
        event = event_at(log, start)
        start += len(event.words)
        if event.group != resident.occupant.group:
            _start_group(resident, event.group)
        order.resume(launch.graph, resident.clocks, event.wave)
        if event.kind == EventKind.SYNC:
            _follow_sync(event, launch, resident)
        elif not _reads_only_an_input(event, launch.global_regions):
            _follow_access(event, launch, resident)
