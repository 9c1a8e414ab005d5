"""Walks the log of a launch, and hands each event to the shadow or to the clocks. Compiled by numba."""

from emu.checks.races import accesses, order
from emu.checks.races.accesses import Event
from emu.checks.races.order import Words, compiled
from emu.checks.races.shadow import (
    FIRST_CELL,
    FLAGS,
    GROUP_SHIFT,
    HAS_ATOMIC,
    IS_BARRIER,
    MOST_READERS,
    NEEDED,
    NODE,
    OFFSET_SHIFT,
    PLACE,
    READERS,
    SHIFT,
    SIZE,
    STAMP,
    START,
    TIME_SHIFT,
    UNWRITTEN,
    WAVE_SHIFT,
    Resident,
    Shared,
    Touch,
    Trouble,
    suspect,
)
from emu.isa.interface import Role, Sync
from emu.machine.observers import ledger as at
from emu.machine.observers.ledger import EventKind


@compiled
def _count_barriers(shared: Shared, own: Resident, sync: int, wave: int, stamp: int, place: int) -> None:
    """A wave that has ended must have reached as many of its workgroup's barriers as any other."""
    barriers, size = own.barriers, shared.waves_per_workgroup
    barriers[wave, 0] += sync != Sync.END
    barriers[wave, 2 if sync == Sync.END else 1] = place + 1
    for other in range(wave // size * size, (wave // size + 1) * size):
        ended, waiting = (wave, other) if sync == Sync.END else (other, wave)
        if barriers[ended, 2] and barriers[waiting, 0] > barriers[ended, 0]:
            reached = Touch(stamp | waiting << WAVE_SHIFT, barriers[waiting, 1] - 1, 0)
            end = Touch(stamp | ended << WAVE_SHIFT, barriers[ended, 2] - 1, 0)
            suspect(shared.suspects, Trouble.MISSED_BARRIER, (0, 0, 0), reached, end)


@compiled
def _memory_at(memories: Words, address: int) -> int:
    """The last row is empty."""
    for row in range(1, len(memories)):
        if 0 <= address - memories[row, START] < memories[row, SIZE]:
            return row
    return len(memories) - 1


@compiled
def _reads_only_an_input(record: Words, memories: Words) -> bool:
    """Whether every lane, active or not, is within one memory that nothing writes."""
    addresses = record[at.ADDRESSES : record[at.LENGTH]]
    memory, lowest, highest = _memory_at(memories, addresses[0]), addresses[0], addresses[0]
    for lane in range(len(addresses)):
        lowest, highest = min(lowest, addresses[lane]), max(highest, addresses[lane])
    start = memories[memory, START]
    return bool(memories[memory, SHIFT] == UNWRITTEN and lowest >= start and highest < start + memories[memory, SIZE])


@compiled
def _access(record: Words, shared: Shared, own: Resident) -> None:
    kind, role, size, in_lds = record[at.KIND], record[at.ROLE], record[at.SIZE], record[at.IS_SHARED]
    group, wave, time, memories = record[at.GROUP], record[at.WAVE], record[at.NUMBER], shared.memories
    is_span, reads = (
        kind == EventKind.READ_SPAN or kind == EventKind.WRITE_SPAN,
        kind == EventKind.READ or kind == EventKind.READ_SPAN,
    )
    mask, memory = 1 if is_span else record[at.MASK], 0 if in_lds else len(memories) - 1
    is_atomic = kind == EventKind.UPDATE or role == Role.COHERENT
    # Some targets store an atomic flag with a plain instruction.
    publishes = not (in_lds or reads) and (
        is_atomic or (shared.polls and kind == EventKind.WRITE and mask & (mask - 1) == 0)
    )
    if publishes and mask and own.current[1] and not shared.releases_by_fence:
        order.release(shared.graph.nodes, own.clocks, group, wave, time)
    shadow, clock = own.lds if in_lds else shared.cells, own.clocks.waves
    event = Event(shadow, shared.graph, own.clocks, shared.suspects, group, wave, role, in_lds, is_atomic, publishes)
    cells, readers, place = shadow.cells, shadow.readers, group << GROUP_SHIFT | record[at.INSTRUCTION]
    is_plain = role == Role.PLAIN and not (is_atomic or publishes)
    first_stamp = time << TIME_SHIFT | wave << WAVE_SHIFT | (role == Role.ISSUED or role == Role.LANDED)
    first_in_lds = wave // shared.waves_per_workgroup * shared.lds_cells

    for lane in range(at.MOST_LANES):
        if mask >> lane == 0 or size == 0:
            break
        if not mask >> lane & 1:
            continue
        address = record[at.ADDRESSES + lane]
        if not (in_lds or 0 <= address - memories[memory, START] < memories[memory, SIZE]):
            memory = _memory_at(memories, address)
        start, shift = memories[memory, START], memories[memory, SHIFT]
        offset, first = address - start, first_in_lds if in_lds else memories[memory, FIRST_CELL]
        while not reads and (offset | size | 1 << UNWRITTEN - 1) & (1 << memories[memory, NEEDED]) - 1:
            memories[memory, NEEDED] -= 1
        if shift == UNWRITTEN or shift > memories[memory, NEEDED]:
            continue
        own.current[1] |= not (in_lds or is_atomic)
        changes = -1 if reads or is_span else record[at.CHANGES + lane // 2] >> lane % 2 * 32 & 0xFFFF

        for number in range(
            first + (offset >> shift), first + (min(offset + size, memories[memory, SIZE]) - 1 >> shift) + 1
        ):
            within, flags = max((number - first << shift) - offset, 0), cells[number, FLAGS]
            stamp = first_stamp | (within & 15) << OFFSET_SHIFT
            # Most accesses are plain ones to what a barrier has settled.
            written, is_quiet = cells[number, STAMP], is_plain and flags & (1 << READERS) - 1 == 0
            if is_quiet and accesses.is_in_order(clock, group, wave, written, cells[number, PLACE]):
                if reads and (written != 0 or not in_lds):
                    accesses.note_reader(cells, readers, number, wave % MOST_READERS, stamp, place, 1 << lane)
                    continue
                if not reads and accesses.is_free(cells, readers, number, clock, group, wave):
                    accesses.note_writer(cells, number, wave % MOST_READERS, stamp, place, 1 << lane)
                    continue
            if in_lds and (role == Role.BARRIER or (reads and flags & IS_BARRIER)):
                accesses.use_barrier(event, number, -1 - (number << shift >> 3), time)
                continue
            if is_atomic and flags & HAS_ATOMIC and not in_lds:
                order.see(shared.graph.nodes, own.clocks, wave, shadow.atomics[number, NODE])
            where, touch = (in_lds, start + (number - first << shift), 1 << shift), Touch(stamp, place, 1 << lane)
            is_changed = changes >> min(within, 16) & (1 << (1 << shift)) - 1 != 0
            # An atomic that changes nothing is only polling.
            if reads and not is_atomic:
                accesses.read(event, number, where, touch)
            elif not reads and (is_changed or in_lds or not is_atomic):
                accesses.write(event, number, where, touch, is_changed)


@compiled
def follow(log: Words, shared: Shared, own: Resident) -> None:
    start, nodes = 0, shared.graph.nodes
    while start < len(log):
        record = log[start:]
        group, wave, time, sync = record[at.GROUP], record[at.WAVE], record[at.NUMBER], record[at.ROLE]
        start += record[at.LENGTH]
        if group != own.current[0]:
            own.current[0], own.current[1] = group, 0
            order.restart(own.clocks)
            own.lds.cells[:] = 0
            own.barriers[:] = 0
        order.resume(nodes, own.clocks, wave)
        if record[at.KIND] != EventKind.SYNC:
            if (
                record[at.KIND] != EventKind.READ
                or record[at.IS_SHARED]
                or not _reads_only_an_input(record, shared.memories)
            ):
                _access(record, shared, own)
            continue
        # What a workgroup has acquired, it passes on.
        own.current[1] |= sync == Sync.ACQUIRE and nodes[0, 0] != 0
        if sync != Sync.RELEASE or own.current[1]:
            order.synchronise(nodes, own.clocks, sync, record[at.SIZE], group, wave, time)
        if sync == Sync.BARRIER or sync == Sync.WORKGROUP_SIGNAL or sync == Sync.END:
            _count_barriers(shared, own, sync, wave, time << TIME_SHIFT, group << GROUP_SHIFT | record[at.INSTRUCTION])
