"""Loads straight into LDS that have been issued but not yet waited for.

Such a load poisons its destination at once and lands only when a wait covers it, so a missing wait or an early
refill gives a wrong answer. Each wave keeps its queue in hidden vector registers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emu.isa.operands import Field
from emu.isa.reader import Reader
from emu.isa.wave import COPIES_LANDED, COPIES_QUEUED, MEMORY_ISSUED, POISON, Access, Space, Wave
from emu.native.lanes import Lanes, broadcast

_CAPACITY = 64  # the hardware's counter holds no more
# An entry's registers: four words of data, then these.
_ADDRESSES, _SIZES, _NUMBER = 4, 5, 6
_ENTRY_REGISTERS = 7
QUEUE_REGISTERS = _CAPACITY * _ENTRY_REGISTERS


@dataclass(frozen=True)
class CopyQueue:
    first_register: Field

    def _entry(self, wave: Wave, counter: int) -> Lanes:
        return self.first_register.read(wave) + wave.scalar(counter) % _CAPACITY * _ENTRY_REGISTERS

    def count_issue(self, wave: Wave) -> None:
        """Every vector memory instruction counts, after it can no longer be declined."""
        wave.set_scalar(MEMORY_ISSUED, wave.scalar(MEMORY_ISSUED) + 1)

    def push(self, wave: Wave, access: Access, words: Sequence[Lanes]) -> None:
        """For 4 or 16 bytes per lane, which `poison` has already placed."""
        wave.repeat(
            lambda: wave.scalar(COPIES_QUEUED) - wave.scalar(COPIES_LANDED) >= _CAPACITY, lambda: self._land(wave)
        )
        entry = self._entry(wave, COPIES_QUEUED)
        sizes = np.where(access.mask, np.uint32(access.size), 0)
        labels = {
            _ADDRESSES: access.addresses,
            _SIZES: sizes,
            _NUMBER: broadcast(wave.scalar(MEMORY_ISSUED), wave.size),
        }
        for offset, value in (dict(enumerate(words)) | labels).items():
            wave.set_vector(entry, offset, value, None)
        wave.set_scalar(COPIES_QUEUED, wave.scalar(COPIES_QUEUED) + 1)

    def wait(self, wave: Wave, outstanding: Lanes) -> None:
        """Lands every copy that is not among the last `outstanding` memory instructions."""

        def is_due() -> Lanes:
            age = wave.scalar(MEMORY_ISSUED) - wave.vector(self._entry(wave, COPIES_LANDED), _NUMBER)[0]
            return (wave.scalar(COPIES_LANDED) != wave.scalar(COPIES_QUEUED)) & (age > outstanding)

        wave.repeat(is_due, lambda: self._land(wave))

    def _land(self, wave: Wave) -> None:
        entry = self._entry(wave, COPIES_LANDED)
        addresses, sizes = wave.vector(entry, _ADDRESSES), wave.vector(entry, _SIZES)
        for size in (4, 16):
            words = [wave.vector(entry, word) for word in range(size // 4)]
            wave.store(Access(Space.LDS, addresses, sizes == size, size), words)
        wave.set_scalar(COPIES_LANDED, wave.scalar(COPIES_LANDED) + 1)


def poison(wave: Wave, access: Access) -> None:
    wave.store(access, [access.addresses & 0 | POISON] * (access.size // 4))


def read_queue(read: Reader) -> CopyQueue | None:
    """None in a program without such loads, which then pays nothing for them."""
    first = read.context.copy_queue
    return CopyQueue(read.field(first)) if read.note(bool(first)) else None
