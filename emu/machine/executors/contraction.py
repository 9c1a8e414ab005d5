"""The native loop of a matrix instruction: one host vector of results at a time, one step after another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from emu.isa.interface import Contraction, PackedOperand
from emu.machine.executors.operand_cache import computed_once, unpacked_once
from emu.native.function import Function, Variable
from emu.native.lanes import Lanes

_RUN = 16  # neighbouring lanes of an operand, which are unpacked together

Pack = Callable[[Sequence[Any]], Sequence[Lanes]]


def trace_contraction(function: Function, contraction: Contraction, cache: Lanes, statement: Lanes) -> list[Lanes]:
    slots, depth, chunk = contraction.slots, contraction.depth, function.host_lanes
    # The slots of A and B behind each result, as [step, chunk, k within the step, result within the chunk].
    block, row, column = np.unravel_index(np.argsort(slots.d, axis=None), slots.d.shape)
    a, b = (
        _Operand(function, packed, needed.reshape(-1, chunk, needed.shape[1] // depth, depth).transpose(2, 0, 3, 1))
        for packed, needed in ((contraction.a, slots.a[block, row, :]), (contraction.b, slots.b[block, :, column]))
    )
    dtype, totals = contraction.c[0].dtype, function.spill(*contraction.c)

    def general_step(left: list[Lanes], right: list[Lanes], total: Lanes) -> Lanes:
        return contraction.step(a.as_items(left), b.as_items(right), total)

    quick, item_bytes = contraction.quick, slots.wave_size * dtype.itemsize
    pack, is_quick = (quick.pack, quick.accepts) if quick else (_all_parts, None)
    with computed_once(cache, statement, a.words, b.words, totals, item_bytes * len(contraction.c)):
        left, right = (side.unpack_once(cache, number, pack, is_quick) for number, side in enumerate((a, b)))
        if quick is None:
            _trace_steps(function, general_step, left, right, totals, dtype)
        else:
            with function.when(left.is_quick & right.is_quick):
                _trace_steps(function, quick.step, left, right, totals, dtype)
            with function.rarely(~(left.is_quick & right.is_quick)):
                _trace_steps(function, general_step, a.unpack_anew(left), b.unpack_anew(right), totals, dtype)
    return [function.load(totals + item * item_bytes, dtype, slots.wave_size) for item in range(len(contraction.c))]


def _all_parts(items: Sequence[Any]) -> list[Lanes]:
    return [part for item in items for part in item]


def _trace_steps(
    function: Function, step: Callable[..., Lanes], a: "_Unpacked", b: "_Unpacked", totals: Lanes, dtype: Any
) -> None:
    """The chunks that have the same part of B follow one another, and it stays in the host's registers."""
    steps, chunks = b.offsets.shape
    order, size = np.argsort(b.offsets[0], kind="stable"), len(a.pattern)
    b_offsets = b.offsets[:, order].reshape(steps * len(np.unique(b.offsets[0])), -1)
    assert (b_offsets == b_offsets[:, :1]).all()
    places = np.stack([a.offsets[:, order], np.broadcast_to(order * size * dtype.itemsize, (steps, chunks))], -1)
    outer_table, inner_table = (function.table(table.ravel().astype(np.uint32)) for table in (b_offsets[:, 0], places))
    with function.counting(len(b_offsets)) as outer:
        right = b.fetch(function.load(outer_table + 4 * outer, np.uint32))
        with function.counting(b_offsets.shape[1]) as inner:
            entry = inner_table + 8 * (outer * b_offsets.shape[1] + inner)
            left, address = a.fetch(function.load(entry, np.uint32)), totals + function.load(entry + 4, np.uint32)
            function.store(address, step(left, right, function.load(address, dtype, size)))


class _Unpacked:
    """For each run and each step, the parts that `pack` made of its factors, one after another."""

    def __init__(self, operand: "_Operand", types: list[np.dtype[Any]]) -> None:
        self.types, self.pattern = types, operand.pattern
        # Every part has the room of the widest, so that one offset leads to the same lane of each.
        self.lane_bytes = max(dtype.itemsize for dtype in types)
        self.run_bytes = _RUN * self.lane_bytes * len(types)
        self.offsets = operand.run_numbers * self.run_bytes + operand.first_lanes * self.lane_bytes  # [step, chunk]
        self.source: Lanes = None  # the address of the packed words
        self.address: Lanes = None
        self.is_quick: Lanes = None

    def store(self, run: Lanes, parts: Sequence[Lanes]) -> None:
        for position, part in enumerate(parts):
            wide = part.view(f"u{part.dtype.itemsize}").astype(f"u{self.lane_bytes}")
            wide.function.store(self.address + run * self.run_bytes + position * _RUN * self.lane_bytes, wide)

    def fetch(self, offset: Lanes) -> list[Lanes]:
        """The parts of one step, each spread over a chunk."""
        span, first = int(self.pattern.max()) + 1, self.address + offset
        return [
            offset.function.load(first + position * _RUN * self.lane_bytes, f"u{self.lane_bytes}", span)[self.pattern]
            .astype(f"u{dtype.itemsize}")
            .view(dtype)
            for position, dtype in enumerate(self.types)
        ]


class _Operand:
    """A or B. Layouts are linear, so every chunk reads the same pattern from a different start."""

    def __init__(self, function: Function, packed: PackedOperand, needed: Lanes) -> None:
        self._function, self._packed = function, packed
        starts = needed[:, :, 0, 0]
        self.pattern, self._distances = needed[0, 0, 0] - starts[0, 0], needed[0, 0, :, 0] - starts[0, 0]
        assert (needed == starts[:, :, None, None] + self._distances[:, None] + self.pattern).all()
        self.first_lanes = starts % _RUN
        assert self.pattern.min() == 0 and self.first_lanes.max() + self.pattern.max() < _RUN
        self._runs, numbers = np.unique(starts - self.first_lanes, return_inverse=True)
        self.run_numbers = numbers.reshape(starts.shape)
        self.words = [word for group in packed.groups for word in group]
        with np.errstate(all="ignore"):
            self._sample = packed.unpack([np.zeros(_RUN, word.dtype) for word in packed.groups[0]])

    def as_items(self, parts: list[Lanes]) -> list[Any]:
        like = self._sample[0]
        return [like._make(parts[first : first + len(like)]) for first in range(0, len(parts), len(like))]

    def _empty(self, pack: Pack) -> _Unpacked:
        return _Unpacked(self, [part.dtype for part in pack([self._sample[0]] * len(self._distances))])

    def unpack_once(self, cache: Lanes, side: int, pack: Pack, accepts: Callable[[Any], Lanes] | None) -> _Unpacked:
        result = self._empty(pack)

        def unpack(source: Lanes, address: Lanes) -> Lanes:
            result.source, result.address = source, address
            return self._unpack(result, pack, accepts)

        size = len(self._runs) * result.run_bytes
        result.source, result.address, result.is_quick = unpacked_once(
            self._function, cache, side, self.words, size, unpack
        )
        return result

    def unpack_anew(self, earlier: _Unpacked) -> _Unpacked:
        """For the general step."""
        result = self._empty(_all_parts)
        result.source, result.address = earlier.source, self._function.stack(len(self._runs) * result.run_bytes)
        self._unpack(result, _all_parts, None)
        return result

    def _unpack(self, result: _Unpacked, pack: Pack, accepts: Callable[[Any], Lanes] | None) -> Lanes:
        """Whether it `accepts` every item. It is a loop, since the whole would not fit the host's instruction cache."""
        function, like = self._function, self._packed.groups[0]
        size, lane_bytes = len(like[0]), like[0].dtype.itemsize
        # Where each k of each run is: [run, k]
        item, lane = np.divmod(self._runs[:, None] + self._distances, size)
        group, position = np.divmod(item, len(self._sample))
        offsets = (group * len(like) * size + lane) * lane_bytes
        # Runs have the same code if they take the same items from words that lie alike.
        shapes, kinds = np.unique(np.hstack([position, offsets - offsets[:, :1]]), axis=0, return_inverse=True)
        is_refused = Variable(function, np.zeros(_RUN, np.uint32))
        for kind, shape in enumerate(shapes.tolist()):
            runs, positions, distances = (
                np.flatnonzero(kinds == kind),
                shape[: len(shape) // 2],
                shape[len(shape) // 2 :],
            )
            table = function.table(np.stack([runs, offsets[runs, 0]], 1).ravel().astype(np.uint32))
            with function.counting(len(runs)) as index:
                first = result.source + function.load(table + 8 * index + 4, np.uint32)
                groups = {
                    distance: self._packed.unpack(
                        [
                            function.load(first + (distance + number * size * lane_bytes) % (1 << 64), word.dtype, _RUN)
                            for number, word in enumerate(like)
                        ]
                    )
                    for distance in dict.fromkeys(distances)
                }
                items = [groups[distance][at] for distance, at in zip(distances, positions, strict=True)]
                result.store(function.load(table + 8 * index, np.uint32), pack(items))
                if accepts:
                    is_refused.set(is_refused.get() | (~accepts(items)).astype(np.uint32))
        return ~np.any(is_refused.get() != 0)
