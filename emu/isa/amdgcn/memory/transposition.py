"""Loads that transpose small matrices on their way into registers (CDNA4 manual, 11.4; CDNA5 manual, 10.9).

The manuals give the lanes only as drawings. These follow Triton's lowering, and rocjitsu where Triton has none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.isa.common.items import pack_items
from emu.isa.interface import unverified
from emu.native.lanes import Lanes

UNCONFIRMED_LANES = unverified("the manual does not give the lanes, and Triton does not use it")


class Transposition(NamedTuple):
    """Each lane reads a row of `count` items. Each group of `count` lanes gets the columns of as many rows.

    The number of the lane that read a row interleaves the bits of the row's number with those of the group's:
    from the bottom, `low_row_bits` of the row, `low_group_bits` of the group, the rest of the row, and the rest.
    """

    total_bits: int
    item_bits: int
    low_row_bits: int = 0
    low_group_bits: int = 0

    def apply(self, loaded: Sequence[Lanes]) -> list[Lanes]:
        size, count, lanes = self.item_bits, self.total_bits // self.item_bits, np.arange(len(loaded[0]))
        word, low = np.divmod((lanes % count * size).astype(np.uint32), 32)
        rows, groups = 1 << self.low_row_bits, 1 << self.low_group_bits
        high_group, low_group = np.divmod(lanes // count, groups)
        column = []
        for row in range(count):
            sources = row % rows + rows * (low_group + groups * (row // rows)) + count * groups * high_group
            moved = [value[sources] for value in loaded]
            item = _pick(moved, word) >> low
            column.append(item | (_pick(moved, word + 1) << (32 - low)) if 32 % size else item)
        return pack_items(column, size)


def _pick(words: list[Lanes], index: Lanes) -> Lanes:
    """A different word in each lane."""
    return words[0] if len(words) == 1 else np.where(index == 0, words[0], _pick(words[1:], index - 1))
