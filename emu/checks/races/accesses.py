"""What an access does to a cell of the shadow, and when that makes a suspect. Compiled by numba."""

from typing import NamedTuple

from emu.checks.races import order
from emu.checks.races.order import Clocks, Graph, Words, compiled
from emu.checks.races.shadow import (
    COUNT_MASK,
    FLAGS,
    GROUP_SHIFT,
    HAS_ATOMIC,
    INCOMING,
    IS_BARRIER,
    LANES,
    MOST_READERS,
    NODE,
    OUTGOING,
    PLACE,
    READERS,
    STAMP,
    TIME_SHIFT,
    WAVE_MASK,
    WAVE_SHIFT,
    WRITERS,
    Cells,
    Suspects,
    Touch,
    Trouble,
    recall,
    remember,
    suspect,
)
from emu.isa.interface import Role


class Event(NamedTuple):
    """One instruction's access, with all that it is judged against."""

    shadow: Cells
    graph: Graph
    clocks: Clocks
    suspects: Suspects
    group: int
    wave: int
    role: int
    in_lds: int
    is_atomic: bool
    publishes: bool  # what the wave has released


@compiled
def is_in_order(clock: Words, group: int, wave: int, stamp: int, place: int) -> bool:
    """Whether the wave's own order, or barriers, put the touch before what it does now."""
    other = stamp >> WAVE_SHIFT & WAVE_MASK
    return stamp == 0 or (
        place >> GROUP_SHIFT == group and (other == wave or stamp >> TIME_SHIFT <= clock[wave, other])
    )


@compiled
def _is_before(event: Event, touch: Touch) -> bool:
    if is_in_order(event.clocks.waves, event.group, event.wave, touch.stamp, touch.place):
        return True
    other, time = touch.stamp >> WAVE_SHIFT & WAVE_MASK, touch.stamp >> TIME_SHIFT
    return order.has_learnt(event.graph, event.clocks, event.wave, touch.place >> GROUP_SHIFT, other, time)


@compiled
def _is_writer(event: Event, cell: Words) -> bool:
    return cell[PLACE] >> GROUP_SHIFT == event.group and cell[WRITERS] >> event.wave % MOST_READERS & 1 != 0


@compiled
def note_reader(cells: Words, readers: Words, number: int, slot: int, stamp: int, place: int, lanes: int) -> None:
    if cells[number, FLAGS] >> READERS + slot & 1:
        if readers[slot, number, STAMP] == stamp:
            lanes |= readers[slot, number, LANES]
        elif readers[slot, number, PLACE] >> GROUP_SHIFT != place >> GROUP_SHIFT:
            remember(readers[-1, number], recall(readers[slot, number]))
            cells[number, FLAGS] |= 1 << READERS + len(readers) - 1
    readers[slot, number, STAMP], readers[slot, number, PLACE], readers[slot, number, LANES] = stamp, place, lanes
    cells[number, FLAGS] |= 1 << READERS + slot


@compiled
def is_free(cells: Words, readers: Words, number: int, clock: Words, group: int, wave: int) -> bool:
    """Whether one wave made the last write, and all reads since are in order with what `wave` does now."""
    slots, slot = cells[number, FLAGS] >> READERS, 0
    while slots >> slot:
        stamp, place = readers[slot, number, STAMP], readers[slot, number, PLACE]
        if slots >> slot & 1 and not is_in_order(clock, group, wave, stamp, place):
            return False
        slot += 1
    return bool(cells[number, WRITERS] & (cells[number, WRITERS] - 1) == 0)


@compiled
def note_writer(cells: Words, number: int, slot: int, stamp: int, place: int, lanes: int) -> None:
    """Of a cell that is free."""
    cells[number, STAMP], cells[number, PLACE], cells[number, LANES] = stamp, place, lanes
    cells[number, WRITERS], cells[number, FLAGS] = 1 << slot, 0


@compiled
def read(event: Event, number: int, where: tuple[int, int, int], touch: Touch) -> None:
    cell, readers = event.shadow.cells[number], event.shadow.readers
    flags, written, is_transfer = cell[FLAGS], recall(cell), touch.stamp & 1 != 0
    is_writer, slot = _is_writer(event, cell), event.wave % MOST_READERS
    # A wave's transfers keep their order.
    if flags & COUNT_MASK and not (is_transfer and is_writer):
        suspect(event.suspects, Trouble.EARLY_READ, where, touch, written)
    elif not (is_writer or _is_before(event, written)):
        suspect(event.suspects, Trouble.RACING_READ, where, touch, written)
    elif flags & HAS_ATOMIC:
        if not _is_before(event, recall(event.shadow.atomics[number])):
            suspect(event.suspects, Trouble.RACING_READ, where, touch, recall(event.shadow.atomics[number]))
    elif event.in_lds and written.stamp == 0:
        suspect(event.suspects, Trouble.UNSET_READ, where, touch, written)
    # A transfer that lands stays the instruction's that issued it.
    place = readers[slot, number, PLACE] if event.role == Role.LANDED and flags >> READERS + slot & 1 else touch.place
    note_reader(event.shadow.cells, readers, number, slot, touch.stamp, place, touch.lanes)
    if event.in_lds and event.role == Role.ISSUED:
        cell[FLAGS] += OUTGOING
    elif event.role == Role.LANDED and flags // OUTGOING & COUNT_MASK:
        cell[FLAGS] -= OUTGOING


@compiled
def _follows_all_writers(event: Event, cell: Words) -> bool:
    """Waves that repeated the write did so after its time."""
    clock = event.clocks.waves[event.wave]
    if cell[WRITERS] & (cell[WRITERS] - 1) and cell[PLACE] >> GROUP_SHIFT == event.group and len(clock) <= MOST_READERS:
        for other in range(len(clock)):
            if cell[WRITERS] >> other & 1 and other != event.wave and clock[other] < cell[STAMP] >> TIME_SHIFT:
                return False
    return _is_before(event, recall(cell))


@compiled
def _check_readers(event: Event, number: int, where: tuple[int, int, int], touch: Touch) -> None:
    cell, readers, is_transfer = event.shadow.cells[number], event.shadow.readers, touch.stamp & 1 != 0
    is_outgoing = cell[FLAGS] // OUTGOING & COUNT_MASK != 0
    for slot in range(len(readers)):
        if cell[FLAGS] >> READERS + slot & 1:
            reader = recall(readers[slot, number])
            is_queued_behind = is_transfer and reader.stamp >> WAVE_SHIFT & WAVE_MASK == event.wave
            is_under_way = is_outgoing and reader.stamp & 1 != 0 and not is_queued_behind
            if is_under_way or not _is_before(event, reader):
                trouble = Trouble.REFILL if is_transfer or is_under_way else Trouble.RACING_READ
                suspect(event.suspects, trouble, where, reader, touch)
    if not (event.is_atomic or is_outgoing):
        cell[FLAGS] &= (1 << READERS) - 1


@compiled
def write(event: Event, number: int, where: tuple[int, int, int], touch: Touch, is_changed: bool) -> None:
    cell, atomic, is_transfer = event.shadow.cells[number], event.shadow.atomics[number], touch.stamp & 1 != 0
    flags, written = cell[FLAGS], recall(cell)
    if event.role == Role.LANDED:
        # It counts from now, and as the instruction's that issued it.
        cell[STAMP], cell[FLAGS] = touch.stamp, flags - INCOMING * (flags & COUNT_MASK != 0)
        return
    is_unordered = not _follows_all_writers(event, cell)
    # What two transfers bring cannot be compared while they are on their way.
    is_repeat = is_unordered and (written.stamp & 1 != 0 if is_transfer else not is_changed)
    if flags & COUNT_MASK and not is_transfer:
        suspect(event.suspects, Trouble.EARLY_WRITE, where, touch, written)
    elif is_unordered and not is_repeat:
        suspect(event.suspects, Trouble.RACING_WRITES, where, touch, written)
    elif flags & HAS_ATOMIC and is_changed and not event.is_atomic and not _is_before(event, recall(atomic)):
        suspect(event.suspects, Trouble.RACING_WRITES, where, touch, recall(atomic))
    if flags >> READERS and (is_transfer or not is_repeat):
        _check_readers(event, number, where, touch)

    if event.publishes:
        atomic[NODE] = order.joined(event.graph.nodes, atomic[NODE], order.released(event.clocks, event.wave))
    if event.is_atomic or event.publishes:
        remember(atomic, Touch(touch.stamp * event.is_atomic, touch.place, touch.lanes))
        cell[FLAGS] |= HAS_ATOMIC
    elif not is_repeat:
        cell[FLAGS] &= ~(HAS_ATOMIC | IS_BARRIER)
    if event.is_atomic:
        return
    if not (is_repeat and written.place >> GROUP_SHIFT == event.group):
        remember(cell, touch)
        cell[WRITERS] = 0
    cell[WRITERS] |= 1 << event.wave % MOST_READERS
    cell[FLAGS] += INCOMING * (event.role == Role.ISSUED)


@compiled
def use_barrier(event: Event, number: int, name: int, time: int) -> None:
    """An arrival at a barrier in LDS, or a look at one."""
    if event.role == Role.BARRIER:
        order.arrive(event.graph.nodes, event.clocks, name, event.wave, time)
        order.complete(event.clocks, name)
        event.shadow.cells[number, FLAGS] = IS_BARRIER
    else:
        order.leave(event.graph.nodes, event.clocks, name, event.wave)
