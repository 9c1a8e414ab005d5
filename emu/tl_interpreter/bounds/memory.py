"""Carries ranges through loads, stores and atomics."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from emu.checks.tolerance.bounds import Cells, NoBound
from emu.checks.tolerance.ranges import Range, choose, hull, spacing
from emu.fp_formats.arrays import Array
from emu.machine.memory.global_memory import Region
from emu.tl_interpreter.adapter import TensorHandle, storage_of
from emu.tl_interpreter.bounds.doubts import (
    FOUND,
    UNROUNDED,
    Run,
    doubt_of,
    is_inexact,
    numbers_of,
    numpy_type,
)
from emu.tl_interpreter.bounds.products import as_tf32
from emu.tl_interpreter.bounds.updates import HISTORY, WITHOUT_ROUNDING, Terms, combined, error_of_turn, summed
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.descriptors import Descriptor

UNSURE_ADDRESS = "uses an address that rounding can change"


def _flat(values: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(values, shape).ravel()


def _mask_of(mask: TensorHandle | None) -> tuple[Any, Any]:
    """Where it is on, and where rounding can change it."""
    return (np.True_, np.False_) if mask is None else (mask.data, is_inexact(mask))


class BoundedAccesses(Builder):
    run: Run
    reverses_lanes = False  # elements of an atomic with the same address then take their turns from the last

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._histories: dict[tuple[int, int], Array] = {}
        self.has_contention = False  # some element has had more than one atomic update

    def _regions(self, pointers: TensorHandle, active: Any) -> Iterator[tuple[Region, Array, Array]]:
        """For each tensor that is reached: which elements of the flat tile, and their offsets in bytes."""
        addresses, pending = pointers.data.ravel(), np.flatnonzero(_flat(active, pointers.data.shape))
        while len(pending):
            region = self.program.memory.find(int(addresses[pending[0]]))
            if region is None:
                raise NoBound("has a mask that rounding can change, beside an address out of bounds", True)
            offsets = addresses[pending] - np.uint64(region.start)
            inside = offsets < region.extent.size
            yield region, pending[inside], offsets[inside].view(np.int64)
            pending = pending[~inside]

    def _history(self, region: Region, offsets: Array, size: int) -> tuple[Array, Array]:
        """The histories of a tensor's elements, and the places of these."""
        if (region.start, size) not in self._histories:
            self._histories[region.start, size] = np.zeros(region.extent.size // size + 1, HISTORY)
        return self._histories[region.start, size], offsets // size

    def _stored(self, region: Region, offsets: Array, dtype: Any) -> tuple[Range, Array]:
        """The ranges of elements in memory, and which are inexact."""
        storage, bounds = storage_of(dtype), self.run.bounds
        data = np.ndarray(region.extent.size - storage.itemsize + 1, storage, region.bytes, 0, 1)[offsets]
        exact, is_lost = Range.point(numbers_of(TensorHandle(data, dtype))), region.start in bounds.lost
        if is_lost or region.start not in bounds.cells:
            bounds.doubt = bounds.doubt or bounds.lost.get(region.start, "")
            return exact.unbounded_at(np.full(len(data), is_lost)), np.full(len(data), is_lost)
        ranges, varies = bounds.cells[region.start].read(offsets, numpy_type(dtype))
        return choose(varies, ranges, exact), varies

    def _keep(self, region: Region, offsets: Array, dtype: Any, values: Range, varies: Array) -> None:
        cells = self.run.bounds.cells
        if region.start not in cells and varies.any():
            cells[region.start] = Cells(numpy_type(dtype), region.extent.size)
        if region.start in cells:
            cells[region.start].write(offsets, numpy_type(dtype), values, varies)

    def create_masked_load(self, pointers: TensorHandle, mask: Any, other: Any, *hints: Any) -> TensorHandle:
        result, run, shape = super().create_masked_load(pointers, mask, other), self.run, pointers.data.shape
        is_marked = any(item is not None and item.attr for item in (pointers, mask, other))
        if not (is_marked or run.bounds.cells or run.bounds.lost or run.skips_roundings):
            return result
        is_active, is_unsure = _mask_of(mask)
        filler = Range.between(0, 0) if other is None else doubt_of(other).range
        values = choose(is_active, Range.point(numbers_of(result)), filler).moved(np.ravel)
        varies = _flat(np.False_ if other is None else is_inexact(other) & ~is_active, shape).copy()
        was_written = np.zeros(varies.shape, bool)
        for region, places, offsets in self._regions(pointers, is_active | is_unsure):
            stored, varies[places] = self._stored(region, offsets, result.dtype)
            values.put(places, stored)
            if (region.start, result.data.itemsize) in self._histories:
                histories, at = self._history(region, offsets, result.data.itemsize)
                was_written[places] = histories["writer"][at] != 0
        values = values.reshaped(shape)
        values = choose(is_unsure, hull(values, filler), values)
        values = run.give_up(values, is_inexact(pointers) & (is_active | is_unsure), UNSURE_ADDRESS)
        run.attach(result, values, varies.reshape(shape) | is_unsure)
        if run.skips_roundings and result.dtype.is_floating() and was_written.any():
            half_step = spacing(values.magnitude, numpy_type(result.dtype)) / 2
            result.attr[UNROUNDED] = values.widened(was_written.reshape(shape) * half_step)
        return result

    def _load(self, descriptor: Descriptor, pointers: TensorHandle, inside: TensorHandle) -> TensorHandle:
        result = super()._load(descriptor, pointers, inside)
        if descriptor.rounds_to_tf32 and result.dtype.is_fp32():
            whole = self.create_masked_load(pointers, inside, None)
            self.run.attach_where(result, is_inexact(whole), as_tf32(doubt_of(whole).range))
        return result

    def _reach(self, pointers: TensorHandle, mask: Any) -> tuple[list[tuple[Region, Array, Array]], Array]:
        """What a write may reach, and which elements of the flat tile may or may not be written."""
        is_active, is_unsure = _mask_of(mask)
        for region, _, _ in self._regions(pointers, is_inexact(pointers) & (is_active | is_unsure)):
            self.run.bounds.lost.setdefault(region.start, UNSURE_ADDRESS)
        return list(self._regions(pointers, is_active | is_unsure)), _flat(is_unsure, pointers.data.shape)

    @property
    def _writer(self) -> int:
        (x, y, z), (width, height, _) = self.program.id, self.program.grid
        return 1 + x + width * (y + height * z)

    def create_masked_store(self, pointers: TensorHandle, value: TensorHandle, mask: Any, *hints: Any) -> None:
        (reached, is_unsure), dtype, writes = self._reach(pointers, mask), value.dtype.scalar, []
        given = doubt_of(value).moved(partial(_flat, shape=pointers.data.shape))
        for region, places, offsets in reached:
            values, varies, maybe = given.range.at(places), given.identity[places] != 0, is_unsure[places]
            histories, at = self._history(region, offsets, value.data.itemsize)
            history = histories[at]
            # Only atomics can make programs take turns.
            is_turn = ~np.isin(history["writer"], (0, self._writer)) & (self.has_contention and dtype.is_floating())
            if maybe.any() or is_turn.any():
                old, _ = self._stored(region, offsets, dtype)
                values, varies = choose(maybe, hull(values, old), values), varies | maybe | is_turn
            if is_turn.any():
                values = self.run.rounded(values.widened(is_turn * error_of_turn(history, old, values, dtype)), dtype)
                self.run.bounds.may_lean = True
            history[~is_turn] = 0
            history["writer"], history["is_sum"] = self._writer, False
            histories[at] = history
            writes.append((region, offsets, dtype, values, varies))
        super().create_masked_store(pointers, value, mask)
        for write in writes:
            self._keep(*write)

    def update(self, pointers: TensorHandle, mask: Any, combine: Any, *operands: TensorHandle) -> TensorHandle:
        run, source, shape = self.run, operands[-1], pointers.data.shape
        name = next((name for name in ("fadd", *WITHOUT_ROUNDING) if combine == getattr(self, f"create_{name}")), "")
        given = (run.range_of(source) if name == "fadd" else doubt_of(source).range).moved(partial(_flat, shape=shape))
        reached, is_unsure = self._reach(pointers, mask)
        varies = _flat(is_inexact(*operands), shape) | is_unsure
        olds = [self._stored(region, offsets, source.dtype) for region, _, offsets in reached]
        found = self._update_in_order(pointers, mask, combine, operands)
        found_range, found_varies = Range.point(numbers_of(found).ravel()).moved(np.copy), np.zeros(varies.shape, bool)
        for (region, places, offsets), (old, old_varies) in zip(reached, olds, strict=True):
            offsets, firsts, elements = np.unique(offsets, return_index=True, return_inverse=True)
            terms = Terms(given.at(places), elements, is_unsure[places])
            is_open = old_varies[firsts] | (terms.total(varies[places]) > 0)
            is_open = self._update_cells(region, offsets, name, old.at(firsts), terms, is_open, source.dtype)
            # An element that shares its place with another of this atomic may find what that one left.
            has_company = (np.bincount(elements) > 1)[elements]
            found_varies[places] = old_varies | (has_company & is_open[elements])
            found_range.put(places, old.unbounded_at(has_company))
        run.attach_where(found, found_varies.reshape(shape), found_range.reshaped(shape))
        found.attr[FOUND] = True
        return found

    def _update_cells(
        self, region: Region, offsets: Array, name: str, start: Range, terms: Terms, is_open: Array, dtype: Any
    ) -> Array:
        """Returns which of them are inexact afterwards."""
        histories, at = self._history(region, offsets, storage_of(dtype).itemsize)
        history, bounds = histories[at], self.run.bounds
        history["turns"] += np.bincount(terms.elements)
        self.has_contention |= bool((history["turns"] > 1).any())
        if name == "fadd":
            values = self.run.rounded(summed(history, start, terms, dtype), dtype)
            is_open = is_open | (values.width > 0) | (history["turns"] > 1)
            bounds.roundings["atomic sum", dtype.name] += 1
            bounds.may_lean = True
        else:
            values = combined(name, start, terms, dtype)
            self.run.give_up(values, is_open & values.is_unbounded, "has an atomic that rounding can change")
        history["writer"], history["is_sum"] = self._writer, name == "fadd"
        histories[at] = history
        self._keep(region, offsets, dtype, values, is_open)
        return is_open

    def _update_in_order(self, pointers: TensorHandle, mask: Any, combine: Any, operands: Any) -> TensorHandle:
        if not self.reverses_lanes:
            return super().update(pointers, mask, combine, *operands)

        def flipped(handle: TensorHandle) -> TensorHandle:
            return TensorHandle(np.flip(np.broadcast_to(handle.data, pointers.data.shape)), handle.dtype)

        mask = None if mask is None else flipped(mask)
        return flipped(super().update(flipped(pointers), mask, combine, *map(flipped, operands)))
