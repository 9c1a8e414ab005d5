"""Holds a batch's writes back, and then makes them in the order of its programs."""

from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from emu.fp_formats.arrays import Array
from emu.machine.memory.global_memory import Region
from emu.tl_interpreter.accesses import Combine, Part, update_in_turns
from emu.tl_interpreter.batches.groups import TooMany, Unbatchable
from emu.tl_interpreter.program import Program

_MOST_ELEMENTS = 1 << 21  # that a batch may remember
_DENSE = 8  # accesses are looked up by address if they cover one part in so many of their span


class ReadUnnoticed(Exception):
    """A tensor is written, and earlier reads of it were not kept. They will be when the batch runs again."""


class Access(NamedTuple):
    part: Part
    ranks: Array  # the place in the batch of each row's program
    tile: int  # elements in a row
    values: Array | None = None  # of a write
    update: tuple[Combine, Any] | None = None  # an atomic's function and type

    @property
    def element_ranks(self) -> Array:
        return np.repeat(self.ranks.astype(np.int16), self.tile)[self.part.places]


def share_bytes(one: Region, other: Region) -> bool:
    """Two tensors may be made from one buffer."""
    a, b = one.extent, other.extent
    return a.address < b.address + b.size and b.address < a.address + a.size


class Writes:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._ever_written: set[Region] = set()
        self.begin(0)

    def begin(self, programs: int) -> None:
        self._programs, self._elements = programs, 0
        self.only_read: set[Region] = set()
        self._kept: list[Access] = []

    def __len__(self) -> int:
        return len(self._kept)

    def truncate(self, length: int) -> None:
        self._elements -= sum(len(access.part.offsets) for access in self._kept[length:])
        del self._kept[length:]

    def add(self, access: Access) -> None:
        region = access.part.region
        if access.values is not None:
            self._ever_written.add(region)
            if region in self.only_read:
                raise ReadUnnoticed
        elif region not in self._ever_written:
            return self.only_read.add(region)
        self._kept.append(access)
        self._elements += len(access.part.offsets)
        if self._elements > _MOST_ELEMENTS:
            raise TooMany(self._programs // 4)

    def commit(self, program: Program) -> None:
        """Raises Unbatchable, before it writes anything, if a program would have seen one of these writes."""
        by_region: dict[Region, list[Access]] = {}
        for access in self._kept:
            by_region.setdefault(access.part.region, []).append(access)
        pairs = [*combinations(by_region, 2), *((one, other) for one in by_region for other in self.only_read)]
        if any(share_bytes(*pair) for pair in pairs):
            raise Unbatchable
        runs = [run for accesses in by_region.values() for run in _runs_of_writes(accesses)]
        for part in (run[0].part for run in runs):
            program.before_write(part.region, part.offsets, part.cells.itemsize)
        for run in runs:
            _make(run)
        self.begin(0)


def _runs_of_writes(accesses: list[Access]) -> list[list[Access]]:
    """Those of one tensor, by type and operation. No two runs may meet, since their order is lost."""
    runs: dict[Any, list[Access]] = {}
    for access in accesses:
        if access.values is not None:
            runs.setdefault((access.part.cells.dtype, access.update), []).append(access)
    if len(runs) > 1:
        spans = sorted(_span_of(run) for run in runs.values())
        if any(end > start for (_, end), (start, _) in pairwise(spans)):
            raise Unbatchable
    if runs and any(access.values is None for access in accesses) and _reads_a_write(accesses):
        raise Unbatchable
    return list(runs.values())


def _span_of(accesses: list[Access]) -> tuple[int, int]:
    parts = [access.part for access in accesses]
    return min(part.offsets.min() for part in parts), max(part.offsets.max() + part.cells.itemsize for part in parts)


def _reads_a_write(accesses: list[Access]) -> bool:
    """Whether a load comes after a write to the same element, in the order of one program after another."""
    size, (start, end) = max(access.part.cells.itemsize for access in accesses), _span_of(accesses)
    if any((access.part.offsets & (access.part.cells.itemsize - 1)).any() for access in accesses):
        return True
    shift = size.bit_length() - 1
    cells = [(access.part.offsets >> shift) - (start >> shift) for access in accesses]
    lengths, count = [len(numbers) for numbers in cells], ((end - start) >> shift) + 2
    if count > _DENSE * sum(lengths):
        distinct, renumbered = np.unique(np.concatenate(cells), return_inverse=True)
        cells, count = np.split(renumbered, np.cumsum(lengths)[:-1]), len(distinct)
    # Of the earliest program that has written each. A program's own write counts only if it came before the load.
    first_writer = np.full(count, np.iinfo(np.int16).max, np.int16)
    reads = []
    for access, numbers in zip(accesses, cells, strict=True):
        ranks = access.element_ranks
        if access.values is not None:
            np.minimum.at(first_writer, numbers, ranks)
        elif (first_writer[numbers] <= ranks).any():
            return True
        else:
            reads.append((numbers, ranks))
    return any((first_writer[numbers] < ranks).any() for numbers, ranks in reads)


def _make(run: list[Access]) -> None:
    (_, cells, offsets, _), values, update = run[0].part, run[0].values, run[0].update
    if len(run) > 1:
        order = np.argsort(np.concatenate([access.element_ranks for access in run]), kind="stable")
        offsets = np.concatenate([access.part.offsets for access in run])[order]
        values = np.concatenate([access.values for access in run])[order]
    assert values is not None
    if update:
        update_in_turns(cells, offsets, *update, [values])
    else:
        cells[offsets] = values
