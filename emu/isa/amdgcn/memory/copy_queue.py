"""Asynchronous copies in which each lane moves a few bytes between global memory and LDS.

A copy poisons its destination when it is issued. A load reads its source then; a store, when it lands.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emu.isa.amdgcn.memory.lds_barrier import arrive_once
from emu.isa.amdgcn.memory.queue import Queue
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import COPY_COUNTERS
from emu.isa.common.words import join_words, split_words
from emu.isa.interface import POISON, Access, Role, Space, Wave
from emu.native.lanes import Lanes
from emu.targets import Feature

# An entry's registers: a load's four words of data or a store's global addresses, then these.
_LDS_ADDRESSES, _SIZES = 4, 5


@dataclass(frozen=True)
class CopyQueue(Queue):
    first_counter = COPY_COUNTERS
    payload_registers = 6
    is_two_way: bool  # whether the target also has stores and arrivals

    def push_load(self, wave: Wave, destination: Access, words: Sequence[Lanes]) -> None:
        self.push(wave, dict(enumerate(words)) | _describe(destination))

    def push_store(self, wave: Wave, source: Access, addresses: Lanes) -> None:
        self.push(wave, dict(enumerate(split_words(addresses))) | _describe(source), is_store=True)

    def push_arrival(self, wave: Wave, barrier: Access) -> None:
        self.push(wave, _describe(barrier), signals=1)

    def _transfer(self, wave: Wave, payload: Callable[[int], Lanes], is_store: Lanes, signals: Lanes) -> None:
        def load(in_lds: Access) -> None:
            wave.store(in_lds, [payload(word) for word in range((in_lds.size + 3) // 4)])

        def store(in_lds: Access) -> None:
            addresses = join_words([payload(0), payload(1)])
            wave.store(replace(in_lds, space=Space.GLOBAL, addresses=addresses), wave.load(in_lds))

        for size in (1, 4, 8, 16) if self.is_two_way else (4, 16):
            in_lds = Access(Space.SHARED, payload(_LDS_ADDRESSES), payload(_SIZES) == size, size, role=Role.LANDED)
            wave.when(np.any(in_lds.mask) & ~is_store & ~signals, partial(load, in_lds))
            if self.is_two_way:
                wave.when(np.any(in_lds.mask) & is_store, partial(store, in_lds))
        if self.is_two_way:
            wave.when(signals, lambda: arrive_once(wave, payload(_LDS_ADDRESSES), payload(_SIZES) != 0))


def _describe(in_lds: Access) -> dict[int, Lanes]:
    return {_LDS_ADDRESSES: in_lds.addresses, _SIZES: np.where(in_lds.mask, np.uint32(in_lds.size), 0)}


def poison(wave: Wave, access: Access) -> None:
    wave.store(
        replace(access, role=Role.ISSUED), [access.addresses.astype(np.uint32) & 0 | POISON] * ((access.size + 3) // 4)
    )


def read_copy_queue(read: Reader) -> CopyQueue | None:
    """None in a kernel without such copies, which then pays nothing for them."""
    first = read.facts.copy_queue
    return CopyQueue(read.field(first), read.target.has(Feature.GFX1250)) if read.note(bool(first)) else None
