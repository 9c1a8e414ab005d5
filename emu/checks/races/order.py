"""Which events happen before which. Compiled by numba.

Time is the serial number of an event. Within a workgroup, each wave has a vector clock. What it has learnt through
atomics is a node of a graph that all workgroups share, and is searched only when an access needs it.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from emu.isa.interface import Sync
from emu.machine.observers.ledger import sparse_zeros

Words = NDArray[np.int64]

# Nothing here allocates, and counting references to the arrays would take most of the time.
compiled = njit(cache=True, _nrt=False)

# A node has two parents. One made by a release also has its workgroup, and then the wave's clock.
_FIRST, _SECOND, _TIME, _GROUP, _VISIT, _CLOCK = range(6)
_NODE_COUNT, _VISITS = 0, 1  # in node 0, which stands for knowing nothing
_NODE_WORDS = 1 << 32
_MEMOS = 256
# What a wave knows, has seen in atomics but not yet acquired, saw last, and publishes in its atomics.
_KNOWN, _SEEN, _LAST_SEEN, _RELEASED, _IS_WAITING = range(5)
_BARRIERS = 256  # more share their clocks, which can only hide a race
_ARRIVED, _COMPLETED = 0, 1


class Graph(NamedTuple):
    nodes: Words
    stack: Words
    memos: Words  # of searches: root, workgroup, wave, a time that is known, and one that is not

    @classmethod
    def empty(cls, wave_count: int) -> "Graph":
        count = _NODE_WORDS // (_CLOCK + wave_count)
        return cls(sparse_zeros((count, _CLOCK + wave_count)), sparse_zeros((count,)), np.zeros((_MEMOS, 5), np.int64))


class Clocks(NamedTuple):
    """Of one workgroup or cluster. A clock's last entry is a node."""

    waves: Words  # [wave, other wave]
    states: Words  # [wave, field]
    barrier_names: Words  # the first entry counts those in use
    barriers: Words  # [barrier, arrived or completed, wave]

    @classmethod
    def empty(cls, wave_count: int) -> "Clocks":
        shapes = (wave_count, wave_count), (wave_count, 5), (_BARRIERS + 1,), (_BARRIERS + 1, 2, wave_count + 1)
        return cls(*(np.zeros(shape, np.int64) for shape in shapes))


@compiled
def restart(clocks: Clocks) -> None:
    clocks.waves[:] = 0
    clocks.states[:] = 0
    clocks.barriers[: clocks.barrier_names[0] + 1] = 0
    clocks.barrier_names[0] = 0


@compiled
def _new_node(nodes: Words, first: int, second: int, time: int, group: int) -> int:
    node = nodes[0, _NODE_COUNT] = nodes[0, _NODE_COUNT] + 1
    if node >= len(nodes):
        raise MemoryError("the launch has more atomics than the race check can hold")
    nodes[node, _FIRST], nodes[node, _SECOND], nodes[node, _TIME], nodes[node, _GROUP] = first, second, time, group
    return int(node)


@compiled
def joined(nodes: Words, first: int, second: int) -> int:
    older, newer = min(first, second), max(first, second)
    if older == 0 or older == newer or older == nodes[newer, _FIRST] or older == nodes[newer, _SECOND]:
        return newer
    return _new_node(nodes, older, newer, max(nodes[older, _TIME], nodes[newer, _TIME]), -1)


@compiled
def has_learnt(graph: Graph, clocks: Clocks, wave: int, group: int, other: int, time: int) -> bool:
    """Whether atomics have told `wave` of what wave `other` of `group` did at `time`."""
    nodes, stack, root = graph.nodes, graph.stack, clocks.states[wave, _KNOWN]
    if root == 0:
        return False
    memo = graph.memos[(group * 16 + other) % _MEMOS]
    if memo[0] != root or memo[1] != group or memo[2] != other:
        memo[0], memo[1], memo[2], memo[3], memo[4] = root, group, other, 0, 1 << 62
    if time <= memo[3] or time >= memo[4]:
        return bool(time <= memo[3])
    visit = nodes[0, _VISITS] = nodes[0, _VISITS] + 1
    stack[0], depth = root, 1
    while depth:
        depth -= 1
        node = stack[depth]
        if node == 0 or nodes[node, _TIME] < time or nodes[node, _VISIT] == visit:
            continue
        if nodes[node, _GROUP] == group and nodes[node, _CLOCK + other] >= time:
            memo[3] = nodes[node, _CLOCK + other]
            return True
        nodes[node, _VISIT] = visit
        stack[depth], stack[depth + 1] = nodes[node, _FIRST], nodes[node, _SECOND]
        depth += 2
    memo[4] = time
    return False


@compiled
def release(nodes: Words, clocks: Clocks, group: int, wave: int, time: int) -> None:
    node = clocks.states[wave, _RELEASED] = _new_node(nodes, clocks.states[wave, _KNOWN], 0, time, group)
    for other in range(len(clocks.waves)):
        nodes[node, _CLOCK + other] = time if other == wave else clocks.waves[wave, other]


@compiled
def released(clocks: Clocks, wave: int) -> int:
    return int(clocks.states[wave, _RELEASED])


@compiled
def see(nodes: Words, clocks: Clocks, wave: int, node: int) -> None:
    if node != clocks.states[wave, _LAST_SEEN]:
        clocks.states[wave, _SEEN] = joined(nodes, clocks.states[wave, _SEEN], node)
        clocks.states[wave, _LAST_SEEN] = node


@compiled
def _barrier(clocks: Clocks, name: int) -> int:
    names = clocks.barrier_names
    for place in range(1, names[0] + 1):
        if names[place] == name:
            return place
    names[0] = min(names[0] + 1, _BARRIERS)
    names[names[0]] = name
    return int(names[0])


@compiled
def arrive(nodes: Words, clocks: Clocks, name: int, wave: int, time: int) -> None:
    arrived = clocks.barriers[_barrier(clocks, name), _ARRIVED]
    for other in range(len(clocks.waves)):
        arrived[other] = max(arrived[other], time if other == wave else clocks.waves[wave, other])
    arrived[-1] = joined(nodes, arrived[-1], clocks.states[wave, _KNOWN])


@compiled
def complete(clocks: Clocks, name: int) -> None:
    barrier = clocks.barriers[_barrier(clocks, name)]
    for entry in range(barrier.shape[1]):
        barrier[_COMPLETED, entry] = barrier[_ARRIVED, entry]


@compiled
def leave(nodes: Words, clocks: Clocks, name: int, wave: int) -> None:
    completed = clocks.barriers[_barrier(clocks, name), _COMPLETED]
    for other in range(len(clocks.waves)):
        clocks.waves[wave, other] = max(clocks.waves[wave, other], completed[other])
    clocks.states[wave, _KNOWN] = joined(nodes, clocks.states[wave, _KNOWN], completed[-1])


@compiled
def resume(nodes: Words, clocks: Clocks, wave: int) -> None:
    """Before each event. A wave that stopped at `s_barrier` runs again only once all have arrived."""
    if clocks.states[wave, _IS_WAITING]:
        complete(clocks, 0)
        for other in range(len(clocks.waves)):
            if clocks.states[other, _IS_WAITING]:
                leave(nodes, clocks, 0, other)
                clocks.states[other, _IS_WAITING] = 0


@compiled
def synchronise(nodes: Words, clocks: Clocks, sync: int, name: int, group: int, wave: int, time: int) -> None:
    if sync == Sync.BARRIER or sync == Sync.SIGNAL or sync == Sync.WORKGROUP_SIGNAL:
        arrive(nodes, clocks, name, wave, time)
        clocks.states[wave, _IS_WAITING] = sync == Sync.BARRIER
    elif sync == Sync.COMPLETION:
        complete(clocks, name)
    elif sync == Sync.WAIT:
        leave(nodes, clocks, name, wave)
    elif sync == Sync.RELEASE:
        release(nodes, clocks, group, wave, time)
    elif sync == Sync.ACQUIRE:
        clocks.states[wave, _KNOWN] = joined(nodes, clocks.states[wave, _KNOWN], clocks.states[wave, _SEEN])
        clocks.states[wave, _SEEN] = 0
