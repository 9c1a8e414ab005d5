"""Values of any width, laid end to end in a lane's 32-bit words from bit 0."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from emu.isa.common.words import join_words
from emu.native.lanes import Lanes


def unpack_items(words: Sequence[Lanes], size: int) -> list[Lanes]:
    """Each item in the low bits of a word; higher bits hold anything."""
    if size == 64:
        return [join_words(words[first : first + 2]) for first in range(0, len(words), 2)]
    places = (divmod(start, 32) for start in range(0, 32 * len(words) - size + 1, size))
    return [
        words[word] >> low if low + size <= 32 else (words[word] >> low) | (words[word + 1] << (32 - low))
        for word, low in places
    ]


def pack_items(items: Sequence[Lanes], size: int) -> list[Lanes]:
    pieces: list[list[Lanes]] = [[] for _ in range(-(-len(items) * size // 32))]
    for position, item in enumerate(items):
        word, low = divmod(position * size, 32)
        code = item.astype(np.uint32) & ((1 << size) - 1)
        pieces[word].append(code << low)
        if low + size > 32:
            pieces[word + 1].append(code >> (32 - low))
    return [reduce(np.bitwise_or, parts) for parts in pieces]
