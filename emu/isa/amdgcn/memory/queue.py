"""Asynchronous transfers that have been issued but have not landed.

A transfer lands as late as the hardware may let it, so a missing wait or an early refill gives a wrong answer.
Each wave keeps its queues in hidden vector registers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from emu.isa.amdgcn.operands import Field
from emu.isa.interface import Wave
from emu.native.lanes import Lanes, broadcast

_CAPACITY = 64  # the hardware's counters hold no more
# An entry's first register. Its lanes hold the fields below.
_NUMBER, _IS_STORE, _SIGNALS = range(3)


class _Counter(IntEnum):
    ISSUED = 0  # all that the wait instruction counts, queued or not
    QUEUED = 1
    LANDED = 2
    STORES = 3  # of those in the queue, the ones that write global memory
    SIGNALS = 4  # and the ones that arrive at an LDS barrier


@dataclass(frozen=True)
class Queue(ABC):
    first_register: Field
    first_counter: ClassVar[int]
    payload_registers: ClassVar[int]

    @classmethod
    def register_count(cls) -> int:
        return _CAPACITY * (1 + cls.payload_registers)

    @abstractmethod
    def _transfer(self, wave: Wave, payload: Callable[[int], Lanes], is_store: Lanes, signals: Lanes) -> None:
        """Does what an entry says. Native code may start it again, so an arrival at a barrier comes last."""

    def _get(self, wave: Wave, counter: _Counter) -> Lanes:
        return wave.scalar(self.first_counter + counter)

    def _add(self, wave: Wave, counter: _Counter, amount: Lanes) -> None:
        wave.set_scalar(self.first_counter + counter, self._get(wave, counter) + amount)

    def _entry(self, wave: Wave, counter: _Counter) -> Lanes:
        return self.first_register.read(wave) + self._get(wave, counter) % _CAPACITY * (1 + self.payload_registers)

    def _length(self, wave: Wave) -> Lanes:
        return self._get(wave, _Counter.QUEUED) - self._get(wave, _Counter.LANDED)

    def holds_stores(self, wave: Wave) -> Lanes:
        return self._get(wave, _Counter.STORES) != 0

    def count_issue(self, wave: Wave) -> None:
        """For every instruction that the wait counts, after it can no longer be declined."""
        self._add(wave, _Counter.ISSUED, 1)

    def push(self, wave: Wave, payload: Mapping[int, Lanes], is_store: bool = False, signals: Lanes = 0) -> None:
        """`signals` is a uint32 of 0 or 1."""
        self._land_while(wave, lambda: self._length(wave) >= _CAPACITY)
        entry, lanes = self._entry(wave, _Counter.QUEUED), wave.lane_numbers
        label = broadcast(self._get(wave, _Counter.ISSUED), wave.size)
        label = np.where(lanes == _IS_STORE, int(is_store), np.where(lanes == _SIGNALS, signals, label))
        wave.set_vector(entry, 0, label, None)
        for offset, value in payload.items():
            wave.set_vector(entry, 1 + offset, value, None)
        self._add(wave, _Counter.QUEUED, 1)
        self._add(wave, _Counter.STORES, int(is_store))
        self._add(wave, _Counter.SIGNALS, signals)

    def wait(self, wave: Wave, outstanding: Lanes) -> None:
        """Lands all that is not among the last `outstanding` instructions issued."""

        def is_due() -> Lanes:
            age = self._get(wave, _Counter.ISSUED) - wave.vector(self._entry(wave, _Counter.LANDED))[_NUMBER]
            return (self._length(wave) != 0) & (age > outstanding)

        self._land_while(wave, is_due)

    def land_stores(self, wave: Wave) -> None:
        self._land_while(wave, lambda: self.holds_stores(wave))

    def land_next_signal(self, wave: Wave) -> None:
        """For when some wave may be waiting at an LDS barrier."""
        pending = self._get(wave, _Counter.SIGNALS)
        self._land_while(wave, lambda: (pending != 0) & (self._get(wave, _Counter.SIGNALS) == pending))

    def _land_while(self, wave: Wave, condition: Callable[[], Lanes]) -> None:
        def land() -> None:
            entry = self._entry(wave, _Counter.LANDED)
            is_store, signals = (wave.vector(entry)[lane] for lane in (_IS_STORE, _SIGNALS))
            self._transfer(wave, lambda offset: wave.vector(entry, 1 + offset), is_store != 0, signals != 0)
            self._add(wave, _Counter.LANDED, 1)
            self._add(wave, _Counter.STORES, 0 - is_store)
            self._add(wave, _Counter.SIGNALS, 0 - signals)

        wave.repeat(condition, land)
