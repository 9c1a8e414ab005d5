"""A touch is what one access of one wave does to one cell. This file says how it is stored. Compiled by numba."""

from typing import NamedTuple

from numba import int64

from emu.checks.races.compiling import inlined
from emu.checks.races.records import Record, Uint32


class Touch(NamedTuple):
    time: int  # the serial number of its event, or NEVER
    group: int
    wave: int
    instruction: int
    lanes: int  # a bit for each
    offset: int  # where the cell begins among a lane's bytes, which are at most MOST_LANE_BYTES
    is_transfer: bool


NEVER = 0  # the time of a touch that has not been made
MOST_LANE_BYTES = 16
MOST_GROUPS = 1 << 32


class StoredTouch(Record):
    """There is one of these for each reader of each cell, so they decide how much memory the checks take.

    To save a quarter of it, four fields share the word `stamp`. Only this file knows how.
    """

    stamp: int
    group: Uint32
    instruction: Uint32
    lanes: int


# A stamp holds, from its lowest bit up, `is_transfer`, `offset`, `wave` and `time`.
_OFFSET_SHIFT, _WAVE_SHIFT, _TIME_SHIFT = 1, 5, 16
_OFFSET_MASK = (1 << (_WAVE_SHIFT - _OFFSET_SHIFT)) - 1
_WAVE_MASK = (1 << (_TIME_SHIFT - _WAVE_SHIFT)) - 1


@inlined
def _stamp_of(touch: Touch) -> int:
    when_and_who = (touch.time << _TIME_SHIFT) | (touch.wave << _WAVE_SHIFT)
    return when_and_who | (touch.offset << _OFFSET_SHIFT) | int64(touch.is_transfer)


@inlined
def recall(stored: StoredTouch) -> Touch:
    return Touch(
        time=stored.stamp >> _TIME_SHIFT,
        group=int64(stored.group),
        wave=(stored.stamp >> _WAVE_SHIFT) & _WAVE_MASK,
        instruction=int64(stored.instruction),
        lanes=stored.lanes,
        offset=(stored.stamp >> _OFFSET_SHIFT) & _OFFSET_MASK,
        is_transfer=(stored.stamp & 1) != 0,
    )


@inlined
def remember(stored: StoredTouch, touch: Touch) -> None:
    stored.stamp = _stamp_of(touch)
    stored.group = touch.group
    stored.instruction = touch.instruction
    stored.lanes = touch.lanes


@inlined
def remember_landing(stored: StoredTouch, landing: Touch) -> None:
    """A transfer counts from when it lands, but keeps the instruction and the lanes that issued it."""
    stored.stamp = _stamp_of(landing)


@inlined
def forget(stored: StoredTouch) -> None:
    stored.stamp = NEVER


@inlined
def is_same_access(stored: StoredTouch, touch: Touch) -> bool:
    """Whether the two are of one event, and have the cell at the same offset in their lanes."""
    return stored.stamp == _stamp_of(touch)
