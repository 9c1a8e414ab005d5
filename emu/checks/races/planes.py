"""A plane has one bit for each byte of global memory. Positions here count bits. Compiled by numba."""

from emu.checks.races.compiling import inlined
from emu.checks.races.records import Words

WORD_SHIFT = 6
WORD_BITS = 1 << WORD_SHIFT


@inlined
def words_of(first: int, end: int) -> range:
    """The words that hold the bits from `first` up to `end`, which are at least one."""
    return range(first >> WORD_SHIFT, ((end - 1) >> WORD_SHIFT) + 1)


@inlined
def bits_in(word: int, first: int, end: int) -> int:
    """Those of one of these words."""
    skipped, last = max(first - (word << WORD_SHIFT), 0), min(end - 1 - (word << WORD_SHIFT), WORD_BITS - 1)
    return (-1 << skipped) & ~(-2 << last)


@inlined
def bit_at(plane: Words, position: int) -> int:
    return (plane[position >> WORD_SHIFT] >> (position & (WORD_BITS - 1))) & 1
