"""Tensor DMA: tiles of up to five dimensions moved between global memory and LDS (CDNA5 manual, 10.11).

A wave's transfers happen in order, each when it lands. Its bounds are checked when it is issued.
A descriptor that iterates moves the same tile several times, each from a later start in both memories.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.memory import tensor_descriptor as fields
from emu.isa.amdgcn.memory.lds_barrier import arrive_once
from emu.isa.amdgcn.memory.queue import Queue
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import TENSOR_COUNTERS
from emu.isa.interface import InstructionFault, Role, Space, Wave
from emu.native.lanes import Lanes, broadcast

_POISON_BYTE = 0xFF  # a NaN in every float format that has one
_LARGEST_TILE = 1 << 20  # bytes; more than any LDS
_NO_PADDING = 40  # the logarithm of an interval that no tile reaches

# Called for each run of bytes that is unbroken on both sides, with its place in LDS and in global memory, its
# size, and how much of it is inside the tensor.
Visitor = Callable[[Any, Any, Lanes, Lanes], None]


class _Tile:
    def __init__(self, wave: Wave, words: Lanes, is_store: bool, role: Role) -> None:
        self._wave, self._words, self._is_store, self._role = wave, words, is_store, role
        self._shift, self.gathers = fields.LOG_ELEMENT_BYTES.read(words), fields.GATHERS.read(words) != 0
        self.sizes = [field.read(words) for field in fields.TILE]
        self.sizes[2:] = [np.where(self.gathers, 0, size) for size in self.sizes[2:]]
        self.iterates = (fields.ITERATES.read(words) != 0) & ~self.gathers
        self.iterations = np.where(self.iterates, fields.LAST_ITERATION.read(words) + 1, 1)
        self.sizes[3] = np.where(self.iterates, 0, self.sizes[3])
        self.pads = (fields.PADS.read(words) != 0) & (not is_store)
        # An axis of size 0 is not in use, except that a row or a list of rows may be empty.
        self.counts = [self.sizes[0], np.maximum(self.sizes[1], (~self.gathers).astype(np.uint64))]
        self.counts += [np.maximum(size, 1) for size in self.sizes[2:]]
        self.bytes = reduce(lambda total, count: np.minimum(total * count, 1 << 40), self.counts) << self._shift

    def visit(self, visitor: Visitor) -> None:
        def iterate(number: Lanes) -> None:
            words, scale = self._words, number << self._shift
            in_lds = fields.LDS_ADDRESS.read(words) + fields.LDS_INCREMENT.read(words) * scale
            self._visit_once(
                visitor, in_lds, fields.GLOBAL_ADDRESS.read(words) + fields.GLOBAL_INCREMENT.read(words) * scale
            )

        is_enabled = (fields.IS_ENABLED.read(self._words) != 0) & (self.bytes != 0)
        self._wave.count(np.where(is_enabled, self.iterations, 0), iterate)

    def _visit_once(self, visitor: Visitor, lds_address: Lanes, global_address: Lanes) -> None:
        def walk(axis: int, row: Lanes, address: Lanes, is_inside: Lanes) -> None:
            if axis == 0:
                self._visit_row(visitor, lds_address, row, address, is_inside)
                return
            stride = fields.STRIDES[axis - 1].read(self._words) << self._shift
            extent = np.where(self.sizes[axis] == 0, 1, fields.EXTENTS[axis].read(self._words))

            def step(position: Lanes) -> None:
                index = np.where(self.gathers, self._listed_row(position), position) if axis == 1 else position
                walk(
                    axis - 1, row * self.counts[axis] + position, address + index * stride, is_inside & (index < extent)
                )

            self._wave.count(self.counts[axis], step)

        walk(fields.MAX_RANK - 1, np.uint64(0), global_address, np.True_)

    def _listed_row(self, position: Lanes) -> Lanes:
        is_wide = fields.HAS_WIDE_INDICES.read(self._words) != 0
        word = self._words[fields.FIRST_INDEX_WORD + (np.where(is_wide, position, position >> 1) & 7)]
        return np.where(is_wide, word, word >> (position & 1) * 16 & 0xFFFF)

    def _visit_row(self, visitor: Visitor, lds_address: Lanes, row: Lanes, address: Lanes, is_inside: Lanes) -> None:
        wave, words, verb = self._wave, self._words, "store" if self._is_store else "load"
        row_bytes = self.sizes[0] << self._shift
        inside_bytes = np.minimum(self.sizes[0], fields.EXTENTS[0].read(words)) << self._shift
        start = row * row_bytes
        end, end_inside = start + row_bytes, start + np.where(is_inside, inside_bytes, 0)
        log_interval = np.where(self.pads, fields.PAD_INTERVAL.read(words) + 3, _NO_PADDING)
        padding = (fields.PAD_AMOUNT.read(words) + 1) * 4

        def visit_piece(number: Lanes) -> None:
            piece = (start >> log_interval) + number
            first, last = np.maximum(start, piece << log_interval), np.minimum(end, (piece + 1) << log_interval)
            present = np.clip(end_inside, first, last) - first
            size = present if self._is_store else last - first
            in_memory = wave.span(Space.GLOBAL, address + (first - start), present, verb)
            offset = lds_address + first + piece * padding
            lds_verb = "load" if self._is_store else "store"
            visitor(wave.span(Space.SHARED, offset, size, lds_verb), in_memory, size, present)
            spans = (verb, Space.GLOBAL, address + (first - start), present), (lds_verb, Space.SHARED, offset, size)
            for span in spans[::-1] if self._is_store else spans:
                wave.announce_span(self._role, *span)

        wave.count(((end - 1) >> log_interval) - (start >> log_interval) + 1, visit_piece)


@dataclass(frozen=True)
class TensorQueue(Queue):
    first_counter = TENSOR_COUNTERS
    payload_registers = 1  # the descriptor, with one word to a lane

    def issue(self, wave: Wave, words: Lanes, is_store: bool) -> None:
        tile, is_enabled = _Tile(wave, words, is_store, Role.ISSUED), fields.IS_ENABLED.read(words) != 0
        if wave.unusual((fields.IS_ENABLED.read(words) > 1) | (is_enabled & _skips_axis(tile))):
            raise UnsupportedError("tensor descriptors that skip an axis, or have a count above 1, are not emulated")
        if wave.unusual(is_enabled & tile.iterates & (tile.sizes[1] == 0)):
            raise UnsupportedError("the manual lets only a tensor descriptor of two or three dimensions iterate")
        if wave.unusual(is_enabled & tile.pads & (tile.iterations > 1)):
            raise UnsupportedError("the manual does not say where the padding goes when a tensor descriptor iterates")
        most_rows = 16 >> fields.HAS_WIDE_INDICES.read(words)
        if wave.unusual(is_enabled & ((tile.bytes > _LARGEST_TILE) | (tile.gathers & (tile.sizes[1] > most_rows)))):
            raise InstructionFault("the tensor descriptor's tile is larger than LDS or than its list of rows")
        signals = is_enabled & (fields.SIGNALS.read(words) != 0)
        wave.span(Space.SHARED, fields.BARRIER_ADDRESS.read(words) * 8, signals.astype(np.uint64) * 8, "atomic update")
        # A store that is still to come may read what this load will overwrite.
        poisons = ~self.holds_stores(wave) & (not is_store)
        tile.visit(lambda in_lds, _, size, present: wave.fill(in_lds, _POISON_BYTE, np.where(poisons, size, 0)))
        self.push(wave, {0: words}, is_store, signals.astype(np.uint32))
        self.count_issue(wave)

    def _transfer(self, wave: Wave, payload: Callable[[int], Lanes], is_store: Lanes, signals: Lanes) -> None:
        def load(in_lds: Any, in_memory: Any, size: Lanes, present: Lanes) -> None:
            wave.fill(in_lds, 0, np.where(present < size, size, 0))
            wave.copy(in_lds, in_memory, present)

        def store(in_lds: Any, in_memory: Any, size: Lanes, present: Lanes) -> None:
            wave.copy(in_memory, in_lds, present)

        words = payload(0)
        wave.when(~is_store, partial(_Tile(wave, words, False, Role.LANDED).visit, load))
        wave.when(is_store, partial(_Tile(wave, words, True, Role.LANDED).visit, store))
        barrier = broadcast(fields.BARRIER_ADDRESS.read(words).astype(np.uint32) * 8, wave.size)
        arrive_once(wave, barrier, signals & (wave.lane_numbers == 0))


def _skips_axis(tile: _Tile) -> Lanes:
    return reduce(np.bitwise_or, ((lower == 0) & (higher != 0) for lower, higher in pairwise(tile.sizes[1:])))


def read_tensor_queue(read: Reader) -> TensorQueue | None:
    first = read.facts.tensor_queue
    return TensorQueue(read.field(first)) if read.note(bool(first)) else None
