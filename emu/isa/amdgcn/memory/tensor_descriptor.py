"""The twenty words that describe a tensor DMA transfer (CDNA5 manual, 10.11.4). Axis 0 is the innermost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.native.lanes import Lanes

GROUP_WORDS = (4, 8, 4, 4)
MAX_RANK = 5
_FIRST, _SECOND, _THIRD = 128, 384, 512  # where groups 1 to 3 start


class Bits(NamedTuple):
    lowest: int
    width: int

    def read(self, words: Lanes) -> Lanes:
        """As uint64, from a descriptor with one word to a lane."""
        word, low = divmod(self.lowest, 32)
        pair = words[word].astype(np.uint64) | words[word + 1].astype(np.uint64) << 32
        return pair >> low & ((1 << self.width) - 1)

    def place(self, value: int) -> int:
        return value % (1 << self.width) << self.lowest


IS_ENABLED = Bits(0, 2)
HAS_WIDE_INDICES = Bits(30, 1)
GATHERS = Bits(31, 1)
LDS_ADDRESS = Bits(32, 32)
GLOBAL_ADDRESS = Bits(64, 57)
KIND = Bits(126, 2)
LOG_ELEMENT_BYTES = Bits(_FIRST + 16, 2)
SIGNALS = Bits(_FIRST + 18, 1)
ITERATES = Bits(_FIRST + 19, 1)
PADS = Bits(_FIRST + 20, 1)
PAD_INTERVAL = Bits(_FIRST + 22, 3)  # padding follows every 8 << this bytes
PAD_AMOUNT = Bits(_FIRST + 25, 7)  # words, less one
BARRIER_ADDRESS = Bits(_FIRST + 32, 16)  # in units of 8 bytes
EXTENTS = tuple(Bits(lowest, 32) for lowest in (_FIRST + 48, _FIRST + 80, _SECOND, _SECOND + 32, _THIRD + 48))
TILE = tuple(Bits(lowest, 16) for lowest in (_FIRST + 112, _FIRST + 128, _FIRST + 144, _SECOND + 112, _THIRD + 80))
STRIDES = tuple(Bits(lowest, 48) for lowest in (_FIRST + 160, _FIRST + 208, _SECOND + 64, _THIRD))  # of axes 1 to 4
# A descriptor that iterates has these in place of axis 3. The increments count elements.
LDS_INCREMENT, GLOBAL_INCREMENT, LAST_ITERATION = EXTENTS[3], STRIDES[2], TILE[3]
FIRST_INDEX_WORD = _SECOND // 32  # a gather's rows take the place of groups 2 and 3

_IMAGE = 2


def describe_tensor(
    address: int,
    element_bytes: int,
    extents: Sequence[int],
    strides: Sequence[int],
    tile: Sequence[int],
    padding: tuple[int, int],
) -> bytes:
    """`strides` start at axis 1. `padding` is the bytes of data and of padding that alternate in LDS."""
    interval, amount = padding
    values = {IS_ENABLED: 1, KIND: _IMAGE, GLOBAL_ADDRESS: address, LOG_ELEMENT_BYTES: element_bytes.bit_length() - 1}
    for fields, given in ((EXTENTS, extents), (STRIDES, strides), (TILE, tile)):
        values |= dict(zip(fields, given, strict=False))
    if interval >= 4 and amount >= 4:
        values |= {PADS: 1, PAD_INTERVAL: interval.bit_length() - 4, PAD_AMOUNT: amount // 4 - 1}
    return sum(field.place(value) for field, value in values.items()).to_bytes(4 * sum(GROUP_WORDS), "little")
