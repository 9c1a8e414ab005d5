"""Moves an instruction's data between registers and memory, once its addresses are known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emu.isa.amdgcn.operands import Vectors, replace_half
from emu.isa.amdgcn.reader import Reader
from emu.isa.amdgcn.registers import active_lanes
from emu.isa.interface import Access, Wave
from emu.native.lanes import Lanes, bits, signed
from emu.targets import Feature

MEMORY_COST = 12


@dataclass(frozen=True)
class Payload:
    """What each lane loads or stores."""

    size: int
    is_signed: bool = False
    half: str = ""  # of the register: "l" or "h"

    @property
    def words(self) -> int:
        return (self.size + 3) // 4


def load_words(wave: Wave, count: int, payload: Payload, accesses: Sequence[Access]) -> list[Lanes]:
    """Lanes that no access covers get zeros."""
    words: list[Lanes] = [np.uint32(0)] * count
    for access in accesses:
        for position, word in enumerate(wave.load(access), access.first_word):
            words[position] = np.where(access.mask, word, words[position])
    return [extend(words[0], payload)] if payload.is_signed else words


def extend(word: Lanes, payload: Payload) -> Lanes:
    """From the payload's own bits to a whole word."""
    spare = max(32 - 8 * payload.size, 0)
    return bits(signed(word << spare) >> spare) if payload.is_signed else word << spare >> spare


def read_loaded(read: Reader, payload: Payload, elements: int = 1) -> Vectors:
    # CDNA's registers have ECC, so a load into one half clears the other (CDNA3 manual, 9.1.6; CDNA5 manual, 13.1).
    half = payload.half if read.target.has(Feature.RDNA) else ""
    return read.written(read.vectors(payload.words * elements), half)._replace(half=half)


def load_into(wave: Wave, destination: Vectors, payload: Payload, accesses: Sequence[Access]) -> None:
    words = load_words(wave, destination.length, payload, accesses)
    if payload.half and not destination.half:
        words = [replace_half(words[0] & 0, words[0], payload.half == "h")]
    destination.write_words(wave, words, active_lanes(wave))


def store_from(wave: Wave, words: Sequence[Lanes], payload: Payload, accesses: Sequence[Access]) -> None:
    if payload.half == "h":
        words = [words[0] >> 16]
    for access in accesses:
        wave.store(access, words[access.first_word :][: (access.size + 3) // 4])
