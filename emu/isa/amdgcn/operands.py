"""Decoded operands. They hold positions of fields, not numbers, so one handler serves any registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.isa.amdgcn.registers import ZERO
from emu.isa.common.words import join_words, split_words
from emu.isa.interface import Wave
from emu.native.lanes import Lanes, bits, broadcast, pack_mask


class Field(NamedTuple):
    position: int

    def read(self, wave: Wave) -> Lanes:
        return wave.field(self.position)

    def read_signed(self, wave: Wave) -> Lanes:
        """Sign-extended to uint64, to add to an address."""
        return self.read(wave).view(np.int32).astype(np.uint64)


def replace_half(old: Lanes, half: Lanes, upper: bool) -> Lanes:
    code = bits(half).astype(np.uint32)
    return (old & 0xFFFF) | (code << 16) if upper else (old & 0xFFFF0000) | (code & 0xFFFF)


class Vectors(NamedTuple):
    """Consecutive vector or accumulation registers, or half of one."""

    first: Field
    length: int
    half: str = ""  # "l" or "h"

    def words(self, wave: Wave) -> list[Lanes]:
        index = self.first.read(wave)
        words = [wave.vector(index, offset) for offset in range(self.length)]
        return [words[0] >> 16 if self.half == "h" else words[0] & 0xFFFF] if self.half else words

    def read(self, wave: Wave) -> Lanes:
        return join_words(self.words(wave))

    def write_words(self, wave: Wave, words: Sequence[Lanes], mask: Lanes | None) -> None:
        index = self.first.read(wave)
        if self.half:
            words = [replace_half(wave.vector(index), words[0], self.half == "h")]
        for offset, word in enumerate(words):
            wave.set_vector(index, offset, word, mask)

    def write(self, wave: Wave, value: Lanes, mask: Lanes | None) -> None:
        self.write_words(wave, split_words(value), mask)


class Scalars(NamedTuple):
    """Consecutive scalar registers."""

    first: Field
    length: int
    is_null: bool = False  # reads zero and drops what is written

    def word(self, wave: Wave, offset: int) -> Lanes:
        return wave.scalar(ZERO if self.is_null else self.first.read(wave) + offset)

    def read(self, wave: Wave) -> Lanes:
        return join_words([self.word(wave, offset) for offset in range(self.length)])

    def write(self, wave: Wave, value: Lanes) -> None:
        if not self.is_null:
            wave.set_scalar(self.first.read(wave), bits(value))

    def read_flags(self, wave: Wave) -> Lanes:
        return wave.flags(self.first.read(wave))

    def write_flags(self, wave: Wave, flags: Lanes) -> None:
        self.write(wave, pack_mask(flags))


class Uniform(NamedTuple):
    """Scalar registers or a constant. Each is stored as both, with the other part zero, to halve the forms."""

    registers: Scalars
    literal: tuple[Field, ...]

    def value(self, wave: Wave) -> Lanes:
        return self.registers.read(wave) | join_words([field.read(wave) for field in self.literal])

    def words(self, wave: Wave) -> list[Lanes]:
        return [broadcast(word, wave.size) for word in split_words(self.value(wave))]

    def read(self, wave: Wave) -> Lanes:
        return broadcast(self.value(wave), wave.size)


class Source(NamedTuple):
    """An input of a vector instruction with the modifiers written around it."""

    place: Vectors | Uniform
    negated: bool
    absolute: bool
    sign_extended: bool

    def with_sign_modifiers(self, value: Lanes) -> Lanes:
        if not (self.absolute or self.negated):
            return value
        code, sign = bits(value), 1 << (8 * value.dtype.itemsize - 1)
        if self.absolute:
            code = code & (sign - 1)
        if self.negated:
            code = code ^ sign
        return code.view(value.dtype)
