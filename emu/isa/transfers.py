"""Moves an instruction's data between registers and memory, once its addresses are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emu.isa.operands import Vectors
from emu.isa.wave import Access, Wave
from emu.native.lanes import Lanes, bits, signed

MEMORY_COST = 12


@dataclass(frozen=True)
class Payload:
    """What each lane loads or stores."""

    size: int
    is_signed: bool = False
    from_upper_half: bool = False

    @property
    def words(self) -> int:
        return (self.size + 3) // 4


def load_words(wave: Wave, count: int, payload: Payload, accesses: Sequence[Access]) -> list[Lanes]:
    """Lanes that no access covers get zeros."""
    words: list[Lanes] = [np.uint32(0)] * count
    for access in accesses:
        for position, word in enumerate(wave.load(access), access.first_word):
            words[position] = np.where(access.mask, word, words[position])
    spare = 32 - 8 * payload.size
    return [bits(signed(words[0] << spare) >> spare)] if payload.is_signed else words


def load_into(wave: Wave, destination: Vectors, payload: Payload, accesses: Sequence[Access]) -> None:
    destination.write_words(wave, load_words(wave, destination.length, payload, accesses), wave.active())


def store_from(wave: Wave, words: Sequence[Lanes], payload: Payload, accesses: Sequence[Access]) -> None:
    if payload.from_upper_half:
        words = [words[0] >> 16]
    for access in accesses:
        wave.store(access, words[access.first_word :][: (access.size + 3) // 4])
