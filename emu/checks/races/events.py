"""Reads the log, whose format is the ledger's. Compiled by numba."""

from typing import NamedTuple

from emu.checks.races.compiling import inlined
from emu.checks.races.records import Records, Words
from emu.checks.races.touches import MOST_LANE_BYTES, Touch
from emu.checks.races.traits import Trait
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
    decides_nothing: bool  # these three are its instruction's `Trait`
    is_late: bool
    leaves_some_late: bool


@inlined
def event_at(log: Words, start: int, traits: Records) -> Event:
    words = log[start : start + log[start + ledger.LENGTH]]
    trait: Trait = traits[words[ledger.INSTRUCTION]]
    role = words[ledger.ROLE]
    if trait.is_cache_hinted and words[ledger.KIND] != EventKind.SYNC and role == Role.COHERENT:
        role = Role.PLAIN.value
    return Event(
        kind=words[ledger.KIND],
        role=role,
        in_shared=words[ledger.IS_SHARED] != 0,
        size=words[ledger.SIZE],
        time=words[ledger.NUMBER],
        instruction=words[ledger.INSTRUCTION],
        wave=words[ledger.WAVE],
        group=words[ledger.GROUP],
        words=words,
        decides_nothing=trait.decides_nothing,
        is_late=trait.is_late,
        leaves_some_late=trait.leaves_some_late,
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
def touch_of(event: Event, lane: int, offset: int, is_transfer: bool) -> Touch:
    return Touch(
        time=event.time,
        group=event.group,
        wave=event.wave,
        instruction=event.instruction,
        lanes=1 << lane,
        offset=offset % MOST_LANE_BYTES,
        is_transfer=is_transfer,
    )


@inlined
def _byte_flags(write: Event, lane: int, shift: int) -> int:
    """Each lane has half a word, with two bits for each of its bytes."""
    half_word = write.words[ledger.CHANGES + lane // 2] >> (32 * (lane % 2))
    return (half_word >> shift) & ((1 << MOST_LANE_BYTES) - 1)


@inlined
def loses_bytes(write: Event, lane: int) -> bool:
    """Whether another lane's value, and not this one's, is left in any of its bytes."""
    return _byte_flags(write, lane, ledger.LOST_SHIFT) != 0


@inlined
def changes_bytes(event: Event, lane: int, offset: int, count: int) -> bool:
    """Whether a write changes any of `count` bytes of a lane, from `offset` on. A span is taken to change all."""
    if is_span(event):
        return True
    changed = _byte_flags(event, lane, 0)
    return ((changed >> min(offset, MOST_LANE_BYTES)) & ((1 << count) - 1)) != 0
