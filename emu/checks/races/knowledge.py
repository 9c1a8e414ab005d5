"""What waves learn of each other through atomics, as one graph for the whole launch. Compiled by numba.

A node stands for some knowledge: its own, and all that its two parents stand for. A release makes a node whose own
knowledge is the releasing wave's clock. Joining two nodes makes one that has none of its own. The graph is searched
only when an access needs it.
"""

from typing import NamedTuple

import numpy as np

from emu.checks.races.compiling import compiled
from emu.checks.races.records import Record, Records, Words, dtype_of, single
from emu.machine.memory.sparse import sparse_zeros

NOTHING = 0  # the node that stands for no knowledge
_NO_GROUP = -1
_END_OF_TIME = 1 << 62
_GRAPH_BYTES = 1 << 35
_MEMOS = 256


class _Node(Record):
    first_parent: int
    second_parent: int
    time: int  # it knows of nothing later
    group: int  # whose clock it holds, or _NO_GROUP
    last_search: int  # that visited it


class _Memo(Record):
    """What earlier searches from one node have shown about one wave."""

    root: int
    group: int
    wave: int
    known_until: int
    unknown_from: int


class _Totals(Record):
    nodes: int  # besides NOTHING
    searches: int


class Graph(NamedTuple):
    nodes: Records
    clocks: Words  # [node, wave]
    stack: Words  # of the nodes that a search has yet to visit
    memos: Records
    totals: _Totals

    @classmethod
    def empty(cls, wave_count: int) -> "Graph":
        capacity = _GRAPH_BYTES // (dtype_of(_Node).itemsize + 8 * wave_count)
        return cls(
            nodes=sparse_zeros((capacity,), dtype_of(_Node)),
            clocks=sparse_zeros((capacity, wave_count)),
            stack=sparse_zeros((capacity,)),
            memos=np.zeros(_MEMOS, dtype_of(_Memo)),
            totals=single(_Totals),
        )


@compiled
def new_node(graph: Graph, first_parent: int, second_parent: int, time: int, group: int) -> int:
    graph.totals.nodes += 1
    if graph.totals.nodes >= len(graph.nodes):
        raise MemoryError("the launch has more atomics than the race check can hold")
    node: _Node = graph.nodes[graph.totals.nodes]
    node.first_parent = first_parent
    node.second_parent = second_parent
    node.time = time
    node.group = group
    return graph.totals.nodes


@compiled
def joined(graph: Graph, first: int, second: int) -> int:
    """Returns a node that knows all that the two do."""
    older, newer = min(first, second), max(first, second)
    if older == NOTHING or first == second:
        return newer
    node: _Node = graph.nodes[newer]
    if older == node.first_parent or older == node.second_parent:
        return newer
    return new_node(graph, older, newer, max(graph.nodes[older].time, node.time), _NO_GROUP)


@compiled
def _search(graph: Graph, memo: _Memo, time: int) -> None:
    """Looks among the root and its ancestors for a clock that has reached `time`, and notes the outcome in the memo."""
    graph.totals.searches += 1
    graph.stack[0] = memo.root
    depth = 1
    while depth > 0:
        depth -= 1
        number = graph.stack[depth]
        node: _Node = graph.nodes[number]
        if number == NOTHING or node.time < time or node.last_search == graph.totals.searches:
            continue
        if node.group == memo.group and graph.clocks[number, memo.wave] >= time:
            memo.known_until = graph.clocks[number, memo.wave]
            return
        node.last_search = graph.totals.searches
        graph.stack[depth] = node.first_parent
        graph.stack[depth + 1] = node.second_parent
        depth += 2
    memo.unknown_from = time


@compiled
def knows(graph: Graph, root: int, group: int, wave: int, time: int) -> bool:
    """Whether the node `root` knows what that wave of that group did at `time`."""
    if root == NOTHING:
        return False
    memo: _Memo = graph.memos[(group * 16 + wave) % _MEMOS]
    if memo.root != root or memo.group != group or memo.wave != wave:
        memo.root = root
        memo.group = group
        memo.wave = wave
        memo.known_until = 0
        memo.unknown_from = _END_OF_TIME
    if memo.known_until < time < memo.unknown_from:
        _search(graph, memo, time)
    return time <= memo.known_until
