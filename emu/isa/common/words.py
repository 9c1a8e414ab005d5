"""Values of any type, as the 32-bit words that registers hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.native.lanes import Lanes, bits


def join_words(words: Sequence[Lanes]) -> Lanes:
    """One word as it is, or two as uint64."""
    return words[0] if len(words) == 1 else words[0].astype(np.uint64) | (words[1].astype(np.uint64) << 32)


def split_words(value: Lanes) -> list[Lanes]:
    code = bits(value)
    if code.dtype.itemsize == 4:
        return [code]
    return [(code >> shift).astype(np.uint32) for shift in range(0, 8 * code.dtype.itemsize, 32)]


def low_bits_as(code: Lanes, dtype: Any) -> Lanes:
    size = np.dtype(dtype).itemsize
    return (code if code.dtype.itemsize == size else code.astype(f"u{size}")).view(dtype)


def word_count(dtype: Any) -> int:
    return (np.dtype(dtype).itemsize + 3) // 4
