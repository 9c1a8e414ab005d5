"""Sums up all that a group does in shared memory and at barriers in one number, its *signature*. Compiled by numba.

The groups of a launch mostly do the very same there. If one has been followed and found clean, others with its
signature are clean too, and need not be followed. `samples.py` chooses the ones that are.
"""

from typing import NamedTuple

import numpy as np

from emu.checks.races.compiling import compiled, entry_point, inlined
from emu.checks.races.events import Event, active_lanes, changed_lanes, event_at, hash_of_addresses, losing_lanes
from emu.checks.races.records import Record, Records, Words, dtype_of, single
from emu.machine.memory.sparse import Bytes
from emu.machine.observers.ledger import EventKind

NO_GROUP = -1
MOST_SIGNATURES = 256  # of one run
_MIXER = 0x2545F4914F6CDD1D


class Conduct(Record):
    """What one group has done in shared memory so far."""

    group: int
    signature: int
    is_followed: bool
    # It has a suspect, or owes its lack of one to something that the signature leaves out.
    is_doubtful: bool


class Sighting(Record):
    signature: int
    first_group: int
    is_clean: bool  # a group with it was followed, and was not doubtful
    was_skipped: bool  # one was not followed


class Plan(Record):
    follows_all: bool
    follows_next: bool
    sightings: int  # which may be more than were kept
    has_lost_skipped: bool  # whether one that was not kept is of a group that was not followed
    has_doubtful: bool
    reads_unset: bool  # whether a followed group has read shared memory that nothing had written


class Sampling(NamedTuple):
    """Of one run."""

    plan: Plan
    chosen: Words  # groups to follow in any case
    sightings: Records  # of `Sighting`
    # For each instruction, whether it may repeat another wave's write, which is harmless only if it changes nothing.
    repeats: Bytes  # as far as the signatures take that into account
    found_repeats: Bytes

    @classmethod
    def empty(cls, chosen: list[int], repeats: Bytes) -> "Sampling":
        sightings = np.zeros(MOST_SIGNATURES, dtype_of(Sighting))
        return cls(single(Plan), np.array(chosen, np.int64), sightings, repeats, repeats.copy())

    @property
    def follows_any(self) -> bool:
        return bool(len(self.chosen) or self.plan.follows_all or self.plan.follows_next)


@compiled
def start_conduct(conduct: Conduct, sampling: Sampling, group: int) -> None:
    """The group takes the place of the one before."""
    end_conduct(conduct, sampling)
    conduct.group = group
    conduct.signature = 0
    conduct.is_doubtful = False
    conduct.is_followed = sampling.plan.follows_all or sampling.plan.follows_next
    sampling.plan.follows_next = False
    for number in range(len(sampling.chosen)):
        if sampling.chosen[number] == group:
            conduct.is_followed = True


@inlined
def _mixed(signature: int, value: int) -> int:
    product = (signature ^ value) * _MIXER
    return product ^ ((product >> 32) & 0xFFFFFFFF)


@inlined
def sign(conduct: Conduct, sampling: Sampling, event: Event) -> None:
    """Adds a synchronisation, or an access to shared memory."""
    # Each field has bits of its own.
    who = (event.instruction << 24) | (event.wave << 12) | (event.role << 4) | event.kind
    signature = _mixed(_mixed(conduct.signature, who), event.size)
    if event.kind != EventKind.SYNC:
        signature = _mixed(_mixed(signature, active_lanes(event)), hash_of_addresses(event))
    if event.kind == EventKind.WRITE or event.kind == EventKind.UPDATE:
        may_race = sampling.repeats[event.instruction] != 0 and changed_lanes(event) != 0
        signature = _mixed(_mixed(signature, losing_lanes(event)), int(may_race))
    conduct.signature = signature


@compiled
def end_conduct(conduct: Conduct, sampling: Sampling) -> None:
    """Notes the signature of a group that has ended."""
    if conduct.group == NO_GROUP:
        return
    plan = sampling.plan
    if conduct.is_doubtful:
        plan.has_doubtful = plan.follows_all = True
    number = 0
    while number < min(plan.sightings, MOST_SIGNATURES) and sampling.sightings[number].signature != conduct.signature:
        number += 1
    if number == MOST_SIGNATURES:
        plan.sightings = MOST_SIGNATURES + 1
        plan.has_lost_skipped |= not conduct.is_followed
        return
    sighting: Sighting = sampling.sightings[number]
    if number == plan.sightings:
        plan.sightings += 1
        sighting.signature = conduct.signature
        sighting.first_group = conduct.group
    sighting.is_clean |= conduct.is_followed and not conduct.is_doubtful
    sighting.was_skipped |= not conduct.is_followed


@entry_point
def end_last_conduct(conduct: Conduct, sampling: Sampling) -> None:
    end_conduct(conduct, sampling)


@entry_point
def sign_log(log: Words, conduct: Conduct, sampling: Sampling, traits: Records) -> None:
    """For a run in which nothing is followed."""
    start = 0
    while start < len(log):
        event = event_at(log, start, traits)
        start += len(event.words)
        if event.group != conduct.group:
            start_conduct(conduct, sampling, event.group)
        if event.in_shared or event.kind == EventKind.SYNC:
            sign(conduct, sampling, event)
