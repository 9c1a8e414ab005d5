"""Carries ranges through loads, stores and atomics."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from emu.checks.tolerance.bounds import Cells, NoBound
from emu.checks.tolerance.ranges import Range, choose, finite, hull, spacing, wrapped_to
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
    smallest_normal,
    unit_roundoff,
)
from emu.tl_interpreter.bounds.products import as_tf32
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.descriptors import Descriptor

_UNSURE_ADDRESS = "uses an address that rounding can change"
# What is known of the updates of one element since it was last stored: the sums of their ends and of each sign.
_UPDATES = np.dtype([(name, "f8") for name in ("count", "low", "high", "positive", "negative")] + [("writer", "i8")])


def _flat(values: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(values, shape).ravel()


class BoundedAccesses(Builder):
    run: Run
    reverses_lanes = False  # elements of an atomic with the same address then take their turns from the last

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._updates: dict[tuple[int, int], Array] = {}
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
        """The records of a tensor's elements, and the places of these."""
        if (region.start, size) not in self._updates:
            self._updates[region.start, size] = np.zeros(region.extent.size // size + 1, _UPDATES)
        return self._updates[region.start, size], offsets // size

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
        result = super().create_masked_load(pointers, mask, other)
        run, shape, given = (
            self.run,
            pointers.data.shape,
            [item for item in (pointers, mask, other) if item is not None],
        )
        if not (run.bounds.cells or run.bounds.lost or any(item.attr for item in given) or run.skips_roundings):
            return result
        is_active, is_unsure = (True, False) if mask is None else (mask.data, is_inexact(mask))
        filler = Range.point(np.zeros(1)) if other is None else doubt_of(other).range
        values = choose(is_active, Range.point(numbers_of(result)), filler).moved(
            lambda part: _flat(part, shape).copy()
        )
        varies = _flat(np.False_ if other is None else is_inexact(other) & ~is_active, shape).copy()
        was_rounded = np.zeros(varies.shape, bool)
        for region, places, offsets in self._regions(pointers, is_active | is_unsure):
            stored, varies[places] = self._stored(region, offsets, result.dtype)
            for part, new in zip(values, stored, strict=True):
                part[places] = new
            if (region.start, result.data.itemsize) in self._updates:
                records, at = self._history(region, offsets, result.data.itemsize)
                was_rounded[places] = records["writer"][at] != 0
        values = values.moved(lambda part: part.reshape(shape))
        values = choose(is_unsure, hull(values, filler), values)
        values = run.give_up(values, is_inexact(pointers) & (is_active | is_unsure), _UNSURE_ADDRESS)
        run.attach(result, values, varies.reshape(shape) | is_unsure)
        if run.skips_roundings and result.dtype.is_floating() and was_rounded.any():
            half_step = spacing(values.magnitude, numpy_type(result.dtype)) / 2
            result.attr[UNROUNDED] = values.widened(was_rounded.reshape(shape) * half_step)
        return result

    def _load(self, descriptor: Descriptor, pointers: TensorHandle, inside: TensorHandle) -> TensorHandle:
        result = super()._load(descriptor, pointers, inside)
        if descriptor.rounds_to_tf32 and result.dtype.is_fp32():
            whole = self.create_masked_load(pointers, inside, None)
            self.run.attach_where(result, is_inexact(whole), as_tf32(doubt_of(whole).range))
        return result

    def _reach(self, pointers: TensorHandle, mask: Any) -> tuple[list[tuple[Region, Array, Array]], Array]:
        """What a write may reach, and which elements of the flat tile may or may not be written."""
        is_active, is_unsure = (True, False) if mask is None else (mask.data, is_inexact(mask))
        for region, _, _ in self._regions(pointers, is_inexact(pointers) & (is_active | is_unsure)):
            self.run.bounds.lost.setdefault(region.start, _UNSURE_ADDRESS)
        return list(self._regions(pointers, is_active | is_unsure)), _flat(is_unsure, pointers.data.shape)

    def _writer(self) -> int:
        (x, y, z), (width, height, _) = self.program.id, self.program.grid
        return 1 + x + width * (y + height * z)

    def create_masked_store(self, pointers: TensorHandle, value: TensorHandle, mask: Any, *hints: Any) -> None:
        dtype, shape, (reached, is_unsure) = pointers.get_element_ty(), pointers.data.shape, self._reach(pointers, mask)
        given, writes = doubt_of(value).moved(lambda part: _flat(part, shape)), []
        if value.data.dtype != storage_of(dtype):
            dtype = value.dtype
        for region, places, offsets in reached:
            values, identity = given.moved(lambda part, places=places: part[places])  # type: ignore[misc]
            varies, maybe = identity != 0, is_unsure[places]
            records, at = self._history(region, offsets, value.data.itemsize)
            earlier = records[at]
            is_shared = (earlier["writer"] != 0) & (earlier["writer"] != self._writer()) & dtype.is_floating()
            if maybe.any() or is_shared.any():
                old, _ = self._stored(region, offsets, dtype)
                values, varies = choose(maybe, hull(values, old), values), varies | maybe
                if is_shared.any() and self.has_contention:
                    values, varies = self._in_any_turn(earlier, is_shared, old, values, dtype), varies | is_shared
            if not (is_shared.any() and self.has_contention):
                earlier[...] = 0
            earlier["writer"] = self._writer()
            records[at] = earlier
            writes.append((region, offsets, dtype, values, varies))
        super().create_masked_store(pointers, value, mask)
        for write in writes:
            self._keep(*write)

    def _in_any_turn(self, records: Array, is_shared: Array, old: Range, new: Range, dtype: Any) -> Range:
        """Programs that add to an element under a lock may take their turns in any order."""
        start, change = (
            finite(old.low / 2 + old.high / 2),
            finite(new.low / 2 + new.high / 2 - old.low / 2 - old.high / 2),
        )
        is_first = records["count"] == 0
        before = records["count"] * np.maximum(records["positive"], records["negative"])
        records["positive"] += change.clip(0) + is_first * start.clip(0)
        records["negative"] += (-change).clip(0) + is_first * (-start).clip(0)
        records["count"] += 1
        after = records["count"] * np.maximum(records["positive"], records["negative"])
        self.run.bounds.may_lean = True
        # Twice, since the order that ran has its errors too.
        return self.run.rounded(new.widened(is_shared * 2 * unit_roundoff(dtype) * (after - before)), dtype)

    def update(self, pointers: TensorHandle, mask: Any, combine: Any, *operands: TensorHandle) -> TensorHandle:
        run, dtype, shape = self.run, operands[0].dtype, pointers.data.shape
        reached, is_unsure = self._reach(pointers, mask)
        name = next((name for name in _COMBINATIONS if combine == getattr(self, f"create_{name}")), "")
        source = operands[-1]
        given = (run.range_of(source) if name == "fadd" else doubt_of(source).range).moved(lambda x: _flat(x, shape))
        varies = _flat(is_inexact(*operands), shape) | is_unsure
        olds = [self._stored(region, offsets, dtype) for region, _, offsets in reached]
        found = self._update_in_order(pointers, mask, combine, operands)
        found_range, is_found_open = Range.point(numbers_of(found).ravel()).moved(np.copy), np.zeros(varies.shape, bool)
        for (region, places, offsets), (old, old_varies) in zip(reached, olds, strict=True):
            offsets, first, groups = np.unique(offsets, return_index=True, return_inverse=True)
            terms, start = (
                given.moved(lambda part, places=places: part[places]),
                old.moved(lambda part, first=first: part[first]),
            )  # type: ignore[misc]
            records, at = self._history(region, offsets, source.data.itemsize)
            counts, history = np.bincount(groups), records[at]
            self.has_contention |= bool((counts + history["count"] > 1).any())
            is_open = old_varies[first] | (np.bincount(groups, varies[places]) > 0)
            if name == "fadd":
                values = self._summed(history, start, terms, groups, is_unsure[places], dtype)
                is_open = is_open | (values.width > 0) | ((history["count"] > 1) & values.has_zero)
            else:
                history["count"] += counts
                values = _combined(name, start, terms, groups, is_unsure[places], dtype)
                values = run.give_up(values, is_open & values.is_unbounded, "has an atomic that rounding can change")
            history["writer"] = self._writer()
            records[at] = history
            self._keep(region, offsets, dtype, values, is_open)
            is_found_open[places] = old_varies | (is_open & (counts > 1))[groups]
            for part, new in zip(found_range, old.unbounded_at((counts > 1)[groups]), strict=True):
                part[places] = new
        run.attach_where(found, is_found_open.reshape(shape), found_range.moved(lambda part: part.reshape(shape)))
        found.attr[FOUND] = True
        return found

    def _update_in_order(self, pointers: TensorHandle, mask: Any, combine: Any, operands: Any) -> TensorHandle:
        if not self.reverses_lanes:
            return super().update(pointers, mask, combine, *operands)

        def flipped(handle: TensorHandle) -> TensorHandle:
            return TensorHandle(np.flip(np.broadcast_to(handle.data, pointers.data.shape)), handle.dtype)

        mask = None if mask is None else flipped(mask)
        return flipped(super().update(flipped(pointers), mask, combine, *map(flipped, operands)))

    def _summed(self, history: Array, start: Range, terms: Range, groups: Array, maybe: Array, dtype: Any) -> Range:
        """The terms since the last store may be added in any order."""
        terms, is_first = choose(maybe, hull(terms, Range.between(0, 0)), terms), history["count"] == 0
        for name, term, first in (
            ("low", terms.low, start.low),
            ("high", terms.high, start.high),
            ("positive", finite(terms.high).clip(0), finite(start.high).clip(0)),
            ("negative", -finite(terms.low).clip(None, 0), -finite(start.low).clip(None, 0)),
        ):
            history[name] = np.where(is_first, first, history[name]) + np.bincount(groups, term)
        # An element that starts as zero saves one rounding, which is marked by half a count.
        history["count"] += np.bincount(groups) - is_first * (start.magnitude == 0) / 2
        roundings = (np.floor(history["count"]) - 1).clip(0) * (1 + dtype.is_fp64())
        error = roundings * unit_roundoff(dtype) * np.maximum(history["positive"], history["negative"])
        may_be_nan = start.may_be_nan | (np.bincount(groups, terms.may_be_nan) > 0)
        total = Range(history["low"], history["high"], may_be_nan | np.isnan(history["low"] + history["high"]))
        total = total.widened(error).unbounded_at(np.isnan(total.low) != np.isnan(total.high))
        if dtype.is_fp32():
            # Some targets flush the subnormals of an atomic.
            is_tiny = (terms.magnitude > 0) & (terms.magnitude < smallest_normal(dtype))
            total = total.widened(np.bincount(groups, is_tiny) * smallest_normal(dtype)).flushed(smallest_normal(dtype))
        self.run.bounds.roundings["atomic sum", dtype.name] += 1
        return self.run.rounded(total, dtype)


_COMBINATIONS: dict[str, Any] = {"fadd": np.add, "add": np.add, "minnumf": np.fmin, "maxnumf": np.fmax}
_COMBINATIONS |= {"minsi": np.minimum, "minui": np.minimum, "maxsi": np.maximum, "maxui": np.maximum}


def _combined(name: str, start: Range, terms: Range, groups: Array, maybe: Array, dtype: Any) -> Range:
    """For an atomic that rounds nothing. `groups` gives each term's place in `start`."""
    if not name:
        return start.unbounded_at(np.ones(len(start.low), bool))
    if name.endswith("ui"):
        unsigned = np.dtype(f"u{storage_of(dtype).itemsize}")
        start, terms = wrapped_to(start, unsigned), wrapped_to(terms, unsigned)
    without = Range.between(0, 0) if name == "add" else start.moved(lambda part: part[groups])
    terms, result = choose(maybe, hull(terms, without), terms), start.moved(np.copy)
    _COMBINATIONS[name].at(result.low, groups, terms.low)
    _COMBINATIONS[name].at(result.high, groups, terms.high)
    return result if dtype.is_floating() else wrapped_to(result, numpy_type(dtype))
