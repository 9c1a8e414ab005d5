"""Measures what each instruction of a launch does in shared memory, from the addresses that it really uses."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from emu.isa.interface import Role
from emu.layouts.amd.banks import Passes, count_passes, is_documented
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.observers import ledger as at
from emu.machine.observers.ledger import EventKind, Log
from emu.machine.state import GroupState
from emu.profile.cost import Cost

_VERBS = {
    EventKind.READ: "read",
    EventKind.WRITE: "write",
    EventKind.UPDATE: "update",
    EventKind.READ_SPAN: "read",
    EventKind.WRITE_SPAN: "write",
}
_REMEMBERED_PATTERNS = 1 << 14
_UNWRITTEN = -1


@dataclass
class _Pattern:
    """An access that one instruction may make many times."""

    instruction: int
    verb: str
    size: int
    places: NDArray[np.int64]  # its bytes
    passes: Passes | None  # None for a transfer, which goes by no lanes that we know of
    times: int = 0


class Traffic:
    """Of all launches of one executable."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self._costs: dict[int, Cost] = defaultdict(Cost)
        self.links: set[tuple[int, int]] = set()  # a statement that wrote, and one that read those bytes
        self._patterns: dict[bytes, _Pattern] = {}

    def follower(self, dispatch: Dispatch) -> Callable[[Log, GroupState], None]:
        """What takes the log of one launch."""
        shape = dispatch.cluster_size, dispatch.geometry().shared_bytes
        # The statement that last wrote each byte.
        writers: dict[GroupState, NDArray[np.int64]] = defaultdict(lambda: np.full(shape, _UNWRITTEN))
        return lambda log, state: self._follow(log, writers[state], dispatch.wave_count)

    def costs(self) -> dict[int, Cost]:
        """By statement."""
        self._fold()
        return self._costs

    def _follow(self, log: Log, writers: NDArray[np.int64], waves: int) -> None:
        start = 0
        while start < len(log):
            record = log[start : start + log[start]]
            length, kind, role, in_shared, size, _, instruction, wave = record[: at.GROUP].tolist()
            start += length
            if not in_shared or kind == EventKind.SYNC or role in (Role.LANDED, Role.PROBE):
                continue
            lanes = record[at.MASK : at.ADDRESSES + self.executable.target.wave_size].copy()
            lanes[0] = 1 if kind in (EventKind.READ_SPAN, EventKind.WRITE_SPAN) else lanes[0]
            key = b"%d %d %d " % (instruction, kind, size) + lanes.tobytes()
            pattern = self._patterns.get(key) or self._remember(key, instruction, EventKind(kind), role, size, lanes)
            pattern.times += 1
            last = writers[wave // waves]
            if pattern.verb == "write":
                last.put(pattern.places, instruction, mode="clip")
            else:
                found = set(last.take(pattern.places[:: pattern.size], mode="clip").tolist()) - {_UNWRITTEN}
                self.links.update((writer, instruction) for writer in found)

    def _remember(
        self, key: bytes, index: int, kind: EventKind, role: int, size: int, row: NDArray[np.int64]
    ) -> _Pattern:
        if len(self._patterns) == _REMEMBERED_PATTERNS:
            self._fold()
        lanes = np.flatnonzero((row[0] >> np.arange(len(row) - 1)) & 1)
        addresses, verb = row[1:][lanes], _VERBS[kind]
        is_transfer = role == Role.ISSUED or kind in (EventKind.READ_SPAN, EventKind.WRITE_SPAN)
        passes = None if is_transfer else count_passes(self.executable.target, verb, size, lanes, addresses)
        # An access that is out of bounds is logged before it faults.
        places = np.minimum(addresses[:, None] + np.arange(size), self.executable.target.shared_bytes).ravel()
        self._patterns[key] = _Pattern(index, verb, max(size, 1), places, passes)
        return self._patterns[key]

    def _fold(self) -> None:
        for pattern in self._patterns.values():
            touched, times = np.packbits(np.bincount(pattern.places) > 0, bitorder="little"), pattern.times
            cost = Cost(touched=int.from_bytes(touched.tobytes(), "little"))
            if passes := pattern.passes:
                cost.passes, cost.bank_conflicts = times * passes.total, times * passes.conflicts
                cost.worst_conflict, cost.waiting_by_bank = passes.worst, times * passes.by_bank
                name = self.executable.declaration(pattern.instruction).full_name
                if not is_documented(self.executable.target, name, pattern.verb, pattern.size):
                    cost.assumed.add(name)
            self._costs[pattern.instruction].add(cost)
        self._patterns.clear()
