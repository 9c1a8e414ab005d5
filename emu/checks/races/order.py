"""Which events happen before which. Compiled by numba.

Each wave has a vector clock, which holds for each wave of its group the last time that barriers have put before the
present. An access to shared memory that may be in flight at a barrier goes by a second such clock, which stops short
of it. What a wave has learnt through atomics, from any group, is a node of the graph in `knowledge.py`.
"""

from typing import NamedTuple

import numpy as np

from emu.checks.races.compiling import compiled, inlined
from emu.checks.races.knowledge import NOTHING, Graph, joined, knows, new_node
from emu.checks.races.records import Record, Records, Words, clear, dtype_of, single
from emu.checks.races.touches import NEVER, Touch

_MOST_BARRIERS = 256  # more share their clocks, which can only hide a race
_BLOCKING_BARRIER = 0  # the name of the one at which a wave arrives and waits in one instruction


class _WaveState(Record):
    known: int  # the node for what it has acquired
    seen: int  # the node for what it has seen in atomics, but has not yet acquired
    last_seen: int  # the node that it saw last
    released: int  # the node that its atomics publish
    first_late: int  # the time of its first late access since it last arrived at a barrier, or NEVER
    is_blocked: bool


class _Barrier(Record):
    name: int
    arrived: int  # the node for what the waves that have arrived know
    completed: int  # the same, as it was when the barrier last completed


class _Totals(Record):
    barriers: int


class Clocks(NamedTuple):
    """The order within one group."""

    waves: Words  # [wave, other wave]; after all the other waves they come again, for their late accesses
    states: Records  # of `_WaveState`
    barriers: Records  # of `_Barrier`
    arrived: Words  # [barrier, wave]: the latest of the clocks of the waves that have arrived
    completed: Words  # the same, as it was when the barrier last completed
    traits: Records  # of `Trait`
    totals: _Totals

    @classmethod
    def empty(cls, wave_count: int, traits: Records) -> "Clocks":
        return cls(
            waves=np.zeros((wave_count, 2 * wave_count), np.int64),
            states=np.zeros(wave_count, dtype_of(_WaveState)),
            barriers=np.zeros(_MOST_BARRIERS, dtype_of(_Barrier)),
            arrived=np.zeros((_MOST_BARRIERS, 2 * wave_count), np.int64),
            completed=np.zeros((_MOST_BARRIERS, 2 * wave_count), np.int64),
            traits=traits,
            totals=single(_Totals),
        )


@compiled
def restart(clocks: Clocks) -> None:
    clear(clocks.waves)
    clear(clocks.states)
    clear(clocks.barriers[: clocks.totals.barriers])
    clear(clocks.arrived[: clocks.totals.barriers])
    clear(clocks.completed[: clocks.totals.barriers])
    clocks.totals.barriers = 0


@inlined
def is_in_order(clocks: Clocks, earlier: Touch, now: Touch) -> bool:
    """Whether a wave's own order, or barriers, put `earlier` before `now`."""
    if earlier.time == NEVER:
        return True
    if earlier.group != now.group:
        return False
    if earlier.wave == now.wave:
        return True
    column = earlier.wave + len(clocks.waves) if clocks.traits[earlier.instruction].is_late else earlier.wave
    return earlier.time <= clocks.waves[now.wave, column]


@inlined
def note_late_access(clocks: Clocks, wave: int, time: int) -> None:
    if clocks.states[wave].first_late == NEVER:
        clocks.states[wave].first_late = time


@inlined
def is_before(graph: Graph, clocks: Clocks, earlier: Touch, now: Touch) -> bool:
    """Whether anything, atomics included, puts `earlier` before `now`."""
    if is_in_order(clocks, earlier, now):
        return True
    return knows(graph, clocks.states[now.wave].known, earlier.group, earlier.wave, earlier.time)


@compiled
def release(graph: Graph, clocks: Clocks, group: int, wave: int, time: int) -> None:
    """From now on, the wave's atomics publish all that is before this moment."""
    state: _WaveState = clocks.states[wave]
    state.released = new_node(graph, state.known, NOTHING, time, group)
    for other in range(len(clocks.waves)):
        graph.clocks[state.released, other] = clocks.waves[wave, other]
    graph.clocks[state.released, wave] = time


@inlined
def publish(graph: Graph, clocks: Clocks, wave: int, published: int) -> int:
    """Returns the node `published`, joined with what the wave has released."""
    return joined(graph, published, clocks.states[wave].released)


@inlined
def see(graph: Graph, clocks: Clocks, wave: int, published: int) -> None:
    """An atomic of the wave meets what others have published. That orders nothing until the wave acquires it."""
    state: _WaveState = clocks.states[wave]
    if published != state.last_seen:
        state.seen = joined(graph, state.seen, published)
        state.last_seen = published


@compiled
def acquire(graph: Graph, clocks: Clocks, wave: int) -> None:
    state: _WaveState = clocks.states[wave]
    state.known = joined(graph, state.known, state.seen)
    state.seen = NOTHING


@compiled
def _barrier_number(clocks: Clocks, name: int) -> int:
    for number in range(clocks.totals.barriers):
        if clocks.barriers[number].name == name:
            return number
    clocks.totals.barriers = min(clocks.totals.barriers + 1, _MOST_BARRIERS)
    number = clocks.totals.barriers - 1
    clocks.barriers[number].name = name
    return number


@compiled
def arrive(graph: Graph, clocks: Clocks, name: int, wave: int, time: int, leaves_some_late: bool) -> None:
    """The wave hands all that it knows to the barrier."""
    number, wave_count = _barrier_number(clocks, name), len(clocks.waves)
    first_late = clocks.states[wave].first_late
    clocks.states[wave].first_late = NEVER
    clocks.waves[wave, wave] = time
    clocks.waves[wave, wave_count + wave] = first_late - 1 if leaves_some_late and first_late != NEVER else time
    for other in range(2 * wave_count):
        clocks.arrived[number, other] = max(clocks.arrived[number, other], clocks.waves[wave, other])
    barrier: _Barrier = clocks.barriers[number]
    barrier.arrived = joined(graph, barrier.arrived, clocks.states[wave].known)


@compiled
def complete(clocks: Clocks, name: int) -> None:
    """What has arrived so far is there for the waves that leave the barrier."""
    number = _barrier_number(clocks, name)
    for wave in range(2 * len(clocks.waves)):
        clocks.completed[number, wave] = clocks.arrived[number, wave]
    barrier: _Barrier = clocks.barriers[number]
    barrier.completed = barrier.arrived


@compiled
def leave(graph: Graph, clocks: Clocks, name: int, wave: int) -> None:
    """The wave learns all that the barrier held when it last completed."""
    number = _barrier_number(clocks, name)
    for other in range(2 * len(clocks.waves)):
        clocks.waves[wave, other] = max(clocks.waves[wave, other], clocks.completed[number, other])
    state: _WaveState = clocks.states[wave]
    state.known = joined(graph, state.known, clocks.barriers[number].completed)


@inlined
def block(clocks: Clocks, wave: int) -> None:
    clocks.states[wave].is_blocked = True


@inlined
def resume(graph: Graph, clocks: Clocks, wave: int) -> None:
    """A blocked wave runs again only once all have arrived, so its next event shows that the barrier has completed."""
    if not clocks.states[wave].is_blocked:
        return
    complete(clocks, _BLOCKING_BARRIER)
    for other in range(len(clocks.waves)):
        if clocks.states[other].is_blocked:
            leave(graph, clocks, _BLOCKING_BARRIER, other)
            clocks.states[other].is_blocked = False
