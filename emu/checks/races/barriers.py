"""Finds a wave that ends without reaching as many of its workgroup's barriers as another. Compiled by numba."""

from emu.checks.races.compiling import compiled
from emu.checks.races.events import Event
from emu.checks.races.records import Record, Records
from emu.checks.races.suspects import Location, Suspects, Trouble, note_suspect
from emu.checks.races.touches import Touch


class Progress(Record):
    """How far one wave has come."""

    barriers_reached: int
    last_barrier: int  # an instruction
    has_ended: bool
    end: int  # an instruction


@compiled
def _compare(progress: Records, suspects: Suspects, event: Event, ended: int, other: int) -> None:
    if progress[ended].has_ended and progress[other].barriers_reached > progress[ended].barriers_reached:
        # Neither has lanes or bytes.
        arrival = Touch(event.time, event.group, other, progress[other].last_barrier, 0, 0, False)
        end = Touch(event.time, event.group, ended, progress[ended].end, 0, 0, False)
        note_suspect(suspects, Trouble.MISSED_BARRIER, Location(in_shared=False, address=0, width=0), arrival, end)


@compiled
def note_arrival(progress: Records, suspects: Suspects, event: Event, workgroup: range) -> None:
    """`workgroup` has the numbers of its waves."""
    own: Progress = progress[event.wave]
    own.barriers_reached += 1
    own.last_barrier = event.instruction
    for other in workgroup:
        _compare(progress, suspects, event, other, event.wave)


@compiled
def note_end(progress: Records, suspects: Suspects, event: Event, workgroup: range) -> None:
    own: Progress = progress[event.wave]
    own.has_ended = True
    own.end = event.instruction
    for other in workgroup:
        _compare(progress, suspects, event, event.wave, other)
