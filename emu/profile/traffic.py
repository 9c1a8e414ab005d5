"""Measures what each instruction of a launch does in LDS, from the addresses that it really uses."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.isa.wave import Role
from emu.layouts.amd.banks import Passes, count_passes, grouping
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.observers import ledger as at
from emu.machine.observers.ledger import EventKind, Ledger
from emu.machine.scheduler import Counts, Observation
from emu.machine.state import GroupState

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
class Cost:
    """Of some instructions, summed over all waves."""

    instructions: Counter[str] = field(default_factory=Counter)
    lds_passes: int = 0
    bank_conflicts: int = 0  # passes beyond the first that each group of lanes needs
    worst_conflict: int = 0  # the most passes that one group takes
    assumed: set[str] = field(default_factory=set)  # instructions whose grouping of lanes no source documents
    _by_bank: Any = 0
    _touched: int = 0  # a bit for each byte

    @property
    def barriers(self) -> int:
        names = ("s_barrier", "s_barrier_signal", "s_barrier_signal_isfirst")
        return sum(self.instructions[name] for name in names)

    @property
    def lds_bytes(self) -> int:
        return self._touched.bit_count()

    @property
    def total(self) -> int:
        """What "dearest" means. It is no time."""
        return self.instructions.total() + self.lds_passes

    def _add(self, other: "Cost") -> None:
        self.instructions += other.instructions
        self.lds_passes += other.lds_passes
        self.bank_conflicts += other.bank_conflicts
        self.worst_conflict = max(self.worst_conflict, other.worst_conflict)
        self.assumed |= other.assumed
        self._by_bank, self._touched = self._by_bank + other._by_bank, self._touched | other._touched

    def as_json(self) -> dict[str, Any]:
        names = ("total", "barriers", "lds_bytes", "lds_passes", "bank_conflicts", "worst_conflict")
        counts = {"instructions": dict(self.instructions.most_common()), "assumed": sorted(self.assumed)}
        return {name: getattr(self, name) for name in names} | counts


def summed(costs: Iterable[Cost]) -> Cost:
    total = Cost()
    for cost in costs:
        total._add(cost)
    return total


def name_of(executable: Executable, index: int) -> str:
    return executable.statements[index].mnemonic.removesuffix("_e32").removesuffix("_e64")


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
    """Of all launches of one program."""

    def __init__(self, executable: Executable) -> None:
        self.executable = executable
        self.costs: dict[int, Cost] = {}  # by statement
        self.links: set[tuple[int, int]] = set()  # a statement that wrote, and one that read those bytes
        self._patterns: dict[bytes, _Pattern] = {}

    def observation(self, dispatch: Dispatch) -> Observation:
        ledger, shape = Ledger(len(self.executable.rows), True), (dispatch.cluster_size, dispatch.geometry().lds_bytes)
        writers: dict[int, NDArray[np.int64]] = {}

        def follow(block: GroupState) -> None:
            if block.address not in writers:
                writers[block.address] = np.full(shape, _UNWRITTEN)
            self._follow(ledger.take_log(), writers[block.address], dispatch.wave_count)

        return Observation(ledger, follow)

    def _follow(self, log: NDArray[np.int64], writers: NDArray[np.int64], waves: int) -> None:
        start = 0
        while start < len(log):
            record = log[start : start + log[start]]
            length, kind, role, in_lds, size, _, instruction, wave = record[: at.GROUP].tolist()
            start += length
            if not in_lds or kind == EventKind.SYNC or role in (Role.LANDED, Role.PROBE):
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
        lanes = np.flatnonzero(row[0] >> np.arange(len(row) - 1) & 1)
        addresses, verb = row[1:][lanes], _VERBS[kind]
        is_transfer = role == Role.ISSUED or kind in (EventKind.READ_SPAN, EventKind.WRITE_SPAN)
        passes = None if is_transfer else count_passes(self.executable.target, verb, size, lanes, addresses)
        # An access that is out of bounds is logged before it faults.
        places = np.minimum(addresses[:, None] + np.arange(size), self.executable.target.lds_bytes).ravel()
        self._patterns[key] = _Pattern(index, verb, max(size, 1), places, passes)
        return self._patterns[key]

    def _fold(self) -> None:
        for pattern in self._patterns.values():
            touched, times = np.packbits(np.bincount(pattern.places) > 0, bitorder="little"), pattern.times
            cost = Cost(_touched=int.from_bytes(touched.tobytes(), "little"))
            if passes := pattern.passes:
                cost.lds_passes, cost.bank_conflicts = times * passes.total, times * passes.conflicts
                cost.worst_conflict, cost._by_bank = passes.worst, times * passes.by_bank
                name, is_known = name_of(self.executable, pattern.instruction), self._is_documented(pattern)
                cost.assumed = set() if is_known else {name}
            self.costs.setdefault(pattern.instruction, Cost())._add(cost)
        self._patterns.clear()

    def _is_documented(self, pattern: _Pattern) -> bool:
        """The sources speak only of plain instructions: no pairs, and no transposing."""
        is_plain = name_of(self.executable, pattern.instruction).split("_")[1:] in (
            [verb, f"b{8 * pattern.size}"] for verb in ("read", "write", "load", "store")
        )
        return is_plain and grouping(self.executable.target, pattern.verb, pattern.size).is_documented

    def finish(self, counts: Counts) -> None:
        self._fold()
        for index in np.flatnonzero(counts).tolist():
            self.costs.setdefault(index, Cost()).instructions[name_of(self.executable, index)] += int(counts[index])
