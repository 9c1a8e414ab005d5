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
    return [(code >> shift).astype(np.uint32) for shift in range(0, 8 * code.dtype.itemsize, 32)]


def low_bits_as(code: Lanes, dtype: Any) -> Lanes:
    return code.astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def word_count(dtype: Any) -> int:
    return (np.dtype(dtype).itemsize + 3) // 4
