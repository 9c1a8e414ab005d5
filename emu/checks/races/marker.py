"""Sets up the marks of one run, feeds them the log, and reads them afterwards."""

import mmap
from collections.abc import Mapping
from functools import partial

import numpy as np

from emu.checks.findings import Site
from emu.checks.footprints import UPDATED, WRITTEN, Footprint, runs_of
from emu.checks.races.coverage import coverage_of, outline_of
from emu.checks.races.marking import PRESET, Area, Marking, mark_bytes
from emu.checks.races.records import Records, Words, dtype_of
from emu.checks.races.suspects import Suspects, kept_so_far
from emu.checks.races.traits import traits_of
from emu.checks.sites import site_of
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.memory import sparse, unset
from emu.machine.memory.address_space import Allocation
from emu.machine.memory.unset import Unset
from emu.machine.observers.ledger import Log


class Marker:
    """`unset_bytes` has an entry for each allocation, which is None if all of it has been written."""

    def __init__(
        self, dispatch: Dispatch, unset_bytes: Mapping[Allocation, Unset | None], checks: frozenset[str]
    ) -> None:
        self._executable, self._unset_bytes = dispatch.executable, dict(unset_bytes)
        outlines = [(tensor.allocation, outline_of(tensor)) for tensor in dispatch.tensors] if "view" in checks else []
        whole = {allocation for allocation, outline in outlines if outline.run == allocation.extent.size}
        outlines = [(allocation, outline) for allocation, outline in outlines if allocation not in whole]
        with_gaps = {allocation for allocation, _ in outlines}

        areas, mark_count = np.zeros(len(unset_bytes) + 1, dtype_of(Area)), 0
        self._places: dict[Allocation, slice] = {}
        for area, (allocation, state) in zip(areas, unset_bytes.items(), strict=False):
            area.start, area.byte_count, area.first_mark = allocation.start, allocation.extent.size, mark_count
            area.has_unset, area.has_gaps = state is not None, allocation in with_gaps
            area.is_marked = area.has_unset or "race" in checks
            if area.is_marked:
                self._places[allocation] = slice(mark_count, mark_count + allocation.extent.size)
                mark_count += -(-allocation.extent.size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._marking = Marking(
            areas=areas,
            marks=sparse.sparse_zeros((mark_count,), np.uint8),
            coverage=coverage_of([outline for _, outline in outlines]),
            reaches=np.zeros((self._executable.row_count, 3), np.int64),
            suspects=Suspects.empty(self._executable.row_count),
            traits=traits_of(self._executable).instructions,
        )
        self._has_work = bool(self._places or with_gaps)
        for allocation, state in unset_bytes.items():
            if state:
                for span in sparse.spans_in_use(state.written):
                    self._marks_of(allocation)[span] = state.written[span] * PRESET

    def _marks_of(self, allocation: Allocation) -> sparse.Bytes:
        return self._marking.marks[self._places[allocation]]

    def follow(self, log: Log) -> None:
        while self._has_work and len(log := log[mark_bytes(log, self._marking) :]):
            self._marking = self._marking._replace(suspects=self._marking.suspects.with_room())

    @property
    def suspects(self) -> Records:
        return kept_so_far(self._marking.suspects)

    def keep_writes(self) -> None:
        """Later launches then know that these bytes are set."""
        for allocation, state in self._unset_bytes.items():
            if state:
                marks = self._marks_of(allocation)
                for span in sparse.spans_in_use(marks):
                    state.written[span] |= (marks[span] & (WRITTEN | UPDATED)) != 0
                if state.size < sparse.HUGE_BYTES and state.written.all():
                    unset.forget(allocation.owner())

    def footprints(self) -> dict[Allocation, Footprint]:
        reaches = self._marking.reaches
        instructions = np.flatnonzero(reaches[:, 1])
        found = {}
        for allocation in self._places:
            runs = runs_of(self._marks_of(allocation), ~PRESET & 0xFF)
            if len(runs.starts):
                locate = partial(_site_at, self._executable, instructions, reaches[instructions], allocation.start)
                found[allocation] = Footprint(self._executable.name, runs, locate)
        return found


def _site_at(executable: Executable, instructions: Words, reaches: Words, start: int, offset: int, mark: int) -> Site:
    lowest, end, marks = reaches.T
    could_have = (lowest <= start + offset) & (start + offset < end) & ((marks & mark) != 0)
    return site_of(executable, "", int(instructions[np.argmax(could_have)]))
