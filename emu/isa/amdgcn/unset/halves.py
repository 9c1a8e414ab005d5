"""Registers as sets of halves."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from emu.isa.amdgcn.registers import SCALAR_WORDS
from emu.isa.interface import Registers

_HALVES = {"l": 0b01, "h": 0b10}


def halves_of_words(first: int, count: int = 1) -> int:
    return ((1 << (2 * count)) - 1) << (2 * first)


def halves_where(flags: NDArray[np.bool_]) -> int:
    """`flags` has one for each half."""
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


SCALARS = halves_of_words(0, SCALAR_WORDS)


class Numbering:
    def __init__(self, first_accumulator: int) -> None:
        self._starts = {"s": 0, "v": SCALAR_WORDS, "a": SCALAR_WORDS + first_accumulator}

    def first_word(self, registers: Registers) -> int:
        return self._starts[registers.file] + registers.first

    def word(self, registers: Registers, offset: int) -> int:
        return halves_of_words(self.first_word(registers) + offset)

    def halves(self, operands: Iterable[Registers]) -> int:
        halves = 0
        for registers in operands:
            first = self.first_word(registers)
            if registers.half:
                halves |= _HALVES[registers.half] << (2 * first)
            else:
                halves |= halves_of_words(first, registers.length)
        return halves
