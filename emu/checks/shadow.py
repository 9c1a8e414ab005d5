"""Follows the log of a launch, and notes accesses that conflict, come too early, or read nothing. Compiled by numba.

Memory is shadowed in cells, each as wide as the narrowest write to that memory. A cell remembers its last write,
its last atomic, and each wave's last read since. An access is remembered as a stamp and a place.
"""

from enum import IntEnum
from typing import NamedTuple

from numba import njit

from emu.checks import order
from emu.checks.order import Clocks, Graph, Words
from emu.isa.wave import Role, Sync
from emu.machine import ledger as at
from emu.machine.ledger import Kind


class Trouble(IntEnum):
    RACING_READ = 0
    RACING_WRITES = 1
    EARLY_READ = 2  # of what a transfer has yet to deliver
    EARLY_WRITE = 3  # likewise
    REFILL = 4  # of what is still being read
    UNSET_READ = 5
    MISSED_BARRIER = 6


# A suspect's words. The first access is the read, if there is one. It stands for `WEIGHT` like it.
TROUBLE, WEIGHT, IN_LDS, ADDRESS, WIDTH, STAMP, PLACE, OTHER_STAMP, OTHER_PLACE = range(9)
SUSPECT_WORDS = 9
_KEPT_IN_FULL = 1 << 15  # suspects of one instruction and trouble; later ones are sampled ever more thinly

# A stamp holds, from the top: time, wave, lane, the cell's offset in the lane's bytes, and whether it is a transfer's.
TIME_SHIFT, WAVE_SHIFT, LANE_SHIFT, OFFSET_SHIFT = 22, 11, 5, 1
WAVE_MASK = (1 << TIME_SHIFT - WAVE_SHIFT) - 1
# A place holds the workgroup above the instruction.
GROUP_SHIFT = 24

CELL_WORDS, _WRITERS, _FLAGS = 4, 2, 3  # after the last write's stamp and place
# The flags count transfers on their way in and out, and then have a bit for each reader.
_INCOMING, _OUTGOING, _IS_BARRIER, _HAS_ATOMIC, _READERS = 1, 1 << 12, 1 << 24, 1 << 25, 30
_COUNT_MASK = (1 << 12) - 1
MOST_READERS = 32  # one more holds a reader that another workgroup's displaced

# A memory's row. Its cells are 2^SHIFT bytes wide; `NEEDED` is what the writes seen so far allow.
START, SIZE, SHIFT, NEEDED, FIRST_CELL = range(5)
UNWRITTEN = 5  # as a shift: reads are not followed


class Cells(NamedTuple):
    cells: Words  # [cell, word]
    readers: Words  # [reader, cell, stamp or place]
    atomics: Words  # [cell, stamp, place or node]


class Resident(NamedTuple):
    """What is kept for each workgroup that runs at one time."""

    current: Words  # its place in the grid, and whether it has touched written global memory
    clocks: Clocks
    lds: Cells
    barriers: Words  # [wave]: how many it has reached, its place at the last one, and at its end


class Shared(NamedTuple):
    memories: Words  # the first is LDS
    cells: Cells
    graph: Graph
    suspects: Words  # the first row counts them
    counts: Words  # [instruction, trouble]
    waves_per_workgroup: int
    lds_cells: int  # of one workgroup in a cluster
    releases_by_fence: bool
    polls: bool


@njit(cache=True)
def _suspect(
    shared: Shared,
    trouble: int,
    in_lds: int,
    address: int,
    width: int,
    stamp: int,
    place: int,
    other_stamp: int,
    other_place: int,
) -> None:
    instruction = place & (1 << GROUP_SHIFT) - 1
    shared.counts[instruction, trouble] += 1
    stride = shared.counts[instruction, trouble] // _KEPT_IN_FULL + 1
    row = shared.suspects[0, 0] + 1
    # By time, so that the lanes of one access are kept together.
    if ((stamp >> TIME_SHIFT) * 0x9E3779B1 >> 16) % stride == 0 and row < len(shared.suspects):
        shared.suspects[0, 0] = row
        for word, value in enumerate((trouble, stride, in_lds, address, width, stamp, place, other_stamp, other_place)):
            shared.suspects[row, word] = value


@njit(cache=True)
def _visit(
    log: Words, record: int, shared: Shared, own: Resident, memory: int, lane: int, offset: int, size: int, changes: int
) -> None:
    """One lane's access to `size` bytes, from `offset` in a memory."""
    kind, role, time = log[record + at.KIND], log[record + at.ROLE], log[record + at.NUMBER]
    wave, group, in_lds = log[record + at.WAVE], log[record + at.GROUP], log[record + at.IS_LDS]
    shadow, clocks, nodes = own.lds if in_lds else shared.cells, own.clocks, shared.graph.nodes
    cells, readers, atomics, clock = shadow.cells, shadow.readers, shadow.atomics, own.clocks.waves
    shift, start = shared.memories[memory, SHIFT], shared.memories[memory, START]
    first = wave // shared.waves_per_workgroup * shared.lds_cells if in_lds else shared.memories[memory, FIRST_CELL]
    place, width, bit = group << GROUP_SHIFT | log[record + at.INSTRUCTION], 1 << shift, wave % MOST_READERS
    is_transfer, reads = role == Role.ISSUED or role == Role.LANDED, kind == Kind.READ or kind == Kind.READ_SPAN
    is_atomic = kind == Kind.UPDATE or role == Role.COHERENT

    def is_before(other_stamp: int, other_place: int) -> bool:
        other, then, other_group = (
            other_stamp >> WAVE_SHIFT & WAVE_MASK,
            other_stamp >> TIME_SHIFT,
            other_place >> GROUP_SHIFT,
        )
        if other_stamp == 0 or (other_group == group and (other == wave or then <= clock[wave, other])):
            return True
        return order.has_learnt(shared.graph, clocks, wave, other_group, other, then)

    for number in range(offset >> shift, (offset + size - 1 >> shift) + 1):
        cell, address, within = first + number, start + (number << shift), max((number << shift) - offset, 0)
        stamp = (
            time << TIME_SHIFT | wave << WAVE_SHIFT | lane << LANE_SHIFT | (within & 15) << OFFSET_SHIFT | is_transfer
        )
        written, writer, writers, flags = cells[cell, 0], cells[cell, 1], cells[cell, _WRITERS], cells[cell, _FLAGS]
        is_own = writer >> GROUP_SHIFT == group and writers >> bit & 1 != 0
        is_incoming = flags & _COUNT_MASK != 0 and not (is_transfer and is_own)  # a wave's transfers keep their order
        is_changed = changes >> min(within, 16) & (1 << width) - 1 != 0

        if in_lds and (role == Role.BARRIER or (reads and flags & _IS_BARRIER)):
            name = -1 - (cell << shift >> 3)
            if reads:
                order.leave(nodes, clocks, name, wave)
            else:
                order.arrive(nodes, clocks, name, wave, time)
                order.complete(clocks, name)
                cells[cell, _FLAGS] = _IS_BARRIER
            continue
        if is_atomic and flags & _HAS_ATOMIC and not in_lds:
            order.see(nodes, clocks, wave, atomics[cell, 2])
        if is_atomic and (reads or not (is_changed or in_lds)):
            continue  # polling

        if reads:
            if is_incoming:
                _suspect(shared, Trouble.EARLY_READ.value, in_lds, address, width, stamp, place, written, writer)
            elif not (is_own or is_before(written, writer)):
                _suspect(shared, Trouble.RACING_READ.value, in_lds, address, width, stamp, place, written, writer)
            elif flags & _HAS_ATOMIC:
                if not is_before(atomics[cell, 0], atomics[cell, 1]):
                    _suspect(
                        shared,
                        Trouble.RACING_READ.value,
                        in_lds,
                        address,
                        width,
                        stamp,
                        place,
                        atomics[cell, 0],
                        atomics[cell, 1],
                    )
            elif in_lds and written == 0 and not flags & _IS_BARRIER:
                _suspect(shared, Trouble.UNSET_READ.value, in_lds, address, width, stamp, place, 0, 0)
            slot = bit % (len(readers) - 1)
            if flags >> _READERS + slot & 1 and readers[slot, cell, 1] >> GROUP_SHIFT != group:
                readers[-1, cell, 0], readers[-1, cell, 1] = readers[slot, cell, 0], readers[slot, cell, 1]
                flags |= 1 << _READERS + len(readers) - 1
            readers[slot, cell, 0] = stamp
            if role != Role.LANDED or not flags >> _READERS + slot & 1:
                readers[slot, cell, 1] = place
            if is_transfer and in_lds and (role == Role.ISSUED or flags // _OUTGOING & _COUNT_MASK):
                flags += _OUTGOING if role == Role.ISSUED else -_OUTGOING
            cells[cell, _FLAGS] = flags | 1 << _READERS + slot
            continue

        if role == Role.LANDED:
            # It counts from now, and as the instruction's that issued it.
            cells[cell, 0], cells[cell, _FLAGS] = stamp, flags - (flags & _COUNT_MASK != 0)
            continue
        is_unordered = not is_before(written, writer)
        if not is_unordered and writer >> GROUP_SHIFT == group and writers & (writers - 1):
            for other in range(min(len(clock), MOST_READERS)):
                if writers >> other & 1 and other != bit and clock[wave, other] < written >> TIME_SHIFT:
                    is_unordered = len(clock) <= MOST_READERS
        # What two transfers bring cannot be compared while they are on their way.
        is_repeat = is_unordered and (written & 1 if is_transfer else not is_changed)
        if is_incoming and not is_transfer:
            _suspect(shared, Trouble.EARLY_WRITE.value, in_lds, address, width, stamp, place, written, writer)
        elif is_unordered and not is_repeat:
            _suspect(shared, Trouble.RACING_WRITES.value, in_lds, address, width, stamp, place, written, writer)
        elif flags & _HAS_ATOMIC and is_changed and not is_atomic and not is_before(atomics[cell, 0], atomics[cell, 1]):
            _suspect(
                shared,
                Trouble.RACING_WRITES.value,
                in_lds,
                address,
                width,
                stamp,
                place,
                atomics[cell, 0],
                atomics[cell, 1],
            )

        if flags >> _READERS and (is_transfer or not is_repeat):
            is_outgoing = flags // _OUTGOING & _COUNT_MASK != 0
            for slot in range(len(readers)):
                if flags >> _READERS + slot & 1:
                    read, reader = readers[slot, cell, 0], readers[slot, cell, 1]
                    is_under_way = (
                        is_outgoing and read & 1 != 0 and not (is_transfer and read >> WAVE_SHIFT & WAVE_MASK == wave)
                    )
                    if is_under_way or not is_before(read, reader):
                        trouble = Trouble.REFILL.value if is_transfer or is_under_way else Trouble.RACING_READ.value
                        _suspect(shared, trouble, in_lds, address, width, read, reader, stamp, place)
            if not (is_atomic or is_outgoing):
                flags &= (1 << _READERS) - 1

        # Some targets store an atomic flag with a plain instruction.
        is_flag = shared.polls and kind == Kind.WRITE and log[record + at.MASK] == 1 << lane
        if is_atomic or (is_flag and not in_lds):
            if not in_lds:
                atomics[cell, 2] = order.joined(nodes, atomics[cell, 2], order.released(clocks, wave))
            atomics[cell, 0], atomics[cell, 1], flags = stamp * is_atomic, place, flags | _HAS_ATOMIC
        elif not is_repeat:
            flags &= ~(_HAS_ATOMIC | _IS_BARRIER)
        if not is_atomic:
            if is_repeat and writer >> GROUP_SHIFT == group:
                cells[cell, _WRITERS] = writers | 1 << bit
            else:
                cells[cell, 0], cells[cell, 1], cells[cell, _WRITERS] = stamp, place, 1 << bit
        cells[cell, _FLAGS] = flags + _INCOMING * (role == Role.ISSUED)


@njit(cache=True)
def _count_barriers(shared: Shared, own: Resident, sync: int, wave: int, stamp: int, place: int) -> None:
    """A wave that has ended must have reached as many of its workgroup's barriers as any other."""
    barriers, size = own.barriers, shared.waves_per_workgroup
    barriers[wave, 0] += sync != Sync.END
    barriers[wave, 2 if sync == Sync.END else 1] = place + 1
    for other in range(wave // size * size, (wave // size + 1) * size):
        ended, waiting = (wave, other) if sync == Sync.END else (other, wave)
        if barriers[ended, 2] and barriers[waiting, 0] > barriers[ended, 0]:
            stamps = stamp | waiting << WAVE_SHIFT, stamp | ended << WAVE_SHIFT
            _suspect(
                shared,
                Trouble.MISSED_BARRIER.value,
                0,
                0,
                0,
                stamps[0],
                barriers[waiting, 1] - 1,
                stamps[1],
                barriers[ended, 2] - 1,
            )


@njit(cache=True)
def _access(log: Words, record: int, shared: Shared, own: Resident) -> None:
    kind, role, size, memories = log[record + at.KIND], log[record + at.ROLE], log[record + at.SIZE], shared.memories
    is_span, reads = kind == Kind.READ_SPAN or kind == Kind.WRITE_SPAN, kind == Kind.READ or kind == Kind.READ_SPAN
    mask, memory = 1 if is_span else log[record + at.MASK], 0 if log[record + at.IS_LDS] else len(memories) - 1
    is_atomic = kind == Kind.UPDATE or role == Role.COHERENT
    may_publish = memory != 0 and not reads and (is_atomic or (shared.polls and mask & (mask - 1) == 0))
    if may_publish and own.current[1] and not shared.releases_by_fence:
        order.release(
            shared.graph.nodes, own.clocks, log[record + at.GROUP], log[record + at.WAVE], log[record + at.NUMBER]
        )
    for lane in range(at.MOST_LANES):
        if mask >> lane == 0 or size == 0:
            break
        address = log[record + at.ADDRESSES + lane]
        if not mask >> lane & 1:
            continue
        if memory and not 0 <= address - memories[memory, START] < memories[memory, SIZE]:
            found = 0
            for row in range(1, len(memories)):
                found = row if 0 <= address - memories[row, START] < memories[row, SIZE] else found
            if not found:
                continue
            memory = found
        offset = address - memories[memory, START]
        while not reads and (offset | size) & (1 << memories[memory, NEEDED]) - 1:
            memories[memory, NEEDED] -= 1
        if not reads:
            memories[memory, NEEDED] = min(memories[memory, NEEDED], UNWRITTEN - 1)
        if memories[memory, SHIFT] != UNWRITTEN and memories[memory, SHIFT] <= memories[memory, NEEDED]:
            changes = -1 if reads or is_span else log[record + at.CHANGES + lane // 2] >> lane % 2 * 32 & 0xFFFF
            own.current[1] |= memory != 0 and not is_atomic
            _visit(log, record, shared, own, memory, lane, offset, min(size, memories[memory, SIZE] - offset), changes)


@njit(cache=True)
def follow(log: Words, shared: Shared, own: Resident) -> None:
    record, nodes = 0, shared.graph.nodes
    while record < len(log):
        group, wave, time = log[record + at.GROUP], log[record + at.WAVE], log[record + at.NUMBER]
        if group != own.current[0]:
            own.current[0], own.current[1] = group, 0
            order.restart(own.clocks)
            own.lds.cells[:] = 0
            own.barriers[:] = 0
        order.resume(nodes, own.clocks, wave)
        if log[record + at.KIND] != Kind.SYNC:
            _access(log, record, shared, own)
        else:
            sync = log[record + at.ROLE]
            own.current[1] |= sync == Sync.ACQUIRE and nodes[0, 0] != 0
            if sync != Sync.RELEASE or own.current[1]:
                order.synchronise(nodes, own.clocks, sync, log[record + at.SIZE], group, wave, time)
            if sync == Sync.BARRIER or sync == Sync.WORKGROUP_SIGNAL or sync == Sync.END:
                place = group << GROUP_SHIFT | log[record + at.INSTRUCTION]
                _count_barriers(shared, own, sync, wave, time << TIME_SHIFT, place)
        record += log[record + at.LENGTH]
