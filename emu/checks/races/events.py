"""Reads the log, whose format is the ledger's. Compiled by numba."""

from typing import NamedTuple

from emu.checks.races.compiling import inlined
from emu.checks.races.records import Words
from emu.checks.races.touches import MOST_LANE_BYTES
from emu.isa.interface import Role
from emu.machine.observers import ledger
from emu.machine.observers.ledger import EventKind


class Event(NamedTuple):
    kind: int  # an `EventKind`
    role: int  # a `Role`, or for a synchronisation a `Sync`
    in_shared: bool
    size: int  # of each lane's bytes, or for a synchronisation the name of its barrier
    time: int
    instruction: int
    wave: int
    group: int
    words: Words  # its whole record in the log


@inlined
def event_at(log: Words, start: int) -> Event:
    words = log[start : start + log[start + ledger.LENGTH]]
    return Event(
        kind=words[ledger.KIND],
        role=words[ledger.ROLE],
        in_shared=words[ledger.IS_SHARED] != 0,
        size=words[ledger.SIZE],
        time=words[ledger.NUMBER],
        instruction=words[ledger.INSTRUCTION],
        wave=words[ledger.WAVE],
        group=words[ledger.GROUP],
        words=words,
    )


@inlined
def is_read(event: Event) -> bool:
    return event.kind == EventKind.READ or event.kind == EventKind.READ_SPAN


@inlined
def is_atomic(event: Event) -> bool:
    return event.kind == EventKind.UPDATE or event.role == Role.COHERENT


@inlined
def is_span(event: Event) -> bool:
    """A span is a run of bytes of any length. It counts as an access by lane 0."""
    return event.kind == EventKind.READ_SPAN or event.kind == EventKind.WRITE_SPAN


@inlined
def active_lanes(event: Event) -> int:
    """Returns a bit for each."""
    return 1 if is_span(event) else event.words[ledger.MASK]


@inlined
def address_of(event: Event, lane: int) -> int:
    return event.words[ledger.ADDRESSES + lane]


@inlined
def address_bounds(read: Event) -> tuple[int, int]:
    """Returns the lowest and the highest address of all lanes, active or not. They end the record of a read."""
    addresses = read.words[ledger.ADDRESSES :]
    lowest = highest = addresses[0]
    for lane in range(len(addresses)):
        lowest = min(lowest, addresses[lane])
        highest = max(highest, addresses[lane])
    return lowest, highest


@inlined
def changes_bytes(event: Event, lane: int, offset: int, count: int) -> bool:
    """Whether a write changes any of `count` bytes of a lane, from `offset` on. A span is taken to change all."""
    if is_span(event):
        return True
    # Each lane has half a word, with a bit for each of its bytes.
    half_word = event.words[ledger.CHANGES + lane // 2] >> (32 * (lane % 2))
    changed = half_word & ((1 << MOST_LANE_BYTES) - 1)
    return ((changed >> min(offset, MOST_LANE_BYTES)) & ((1 << count) - 1)) != 0
