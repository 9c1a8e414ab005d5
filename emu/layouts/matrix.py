"""Where a matrix instruction's elements live in a wave's registers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class MatrixSlots:
    """Each lane holds a sequence of items, packed from bit 0 of its first register.

    An element's slot is `item * wave_size + lane`.
    """

    wave_size: int
    a: Slots  # [block, row, k]
    b: Slots  # [block, k, column]
    d: Slots  # [block, row, column]; C is laid out alike

    def items(self, slots: Slots) -> int:
        return int(slots.max()) // self.wave_size + 1


def mfma_slots(m: int, n: int, k: int, blocks: int, rows_per_group: int) -> MatrixSlots:
    """CDNA3 manual, 7.1.4. `rows_per_group` is 1 for f64 and 4 for all else."""
    block, row, depth = np.ogrid[:blocks, :m, :k]
    per_lane = k * m * blocks // 64
    a = (depth % per_lane) * 64 + row + m * (block + blocks * (depth // per_lane))

    block, row, column = np.ogrid[:blocks, :m, :n]
    blocks_per_item = -(-64 * rows_per_group // (m * n))
    rows_per_item = 64 // blocks_per_item // n
    groups = m // (rows_per_group * rows_per_item)
    group = row // rows_per_group
    item = row % rows_per_group + rows_per_group * (group // rows_per_item + groups * (block // blocks_per_item))
    lane = column + n * (group % rows_per_item + rows_per_item * (block % blocks_per_item))
    if rows_per_group == 1 and blocks > 1:
        # The manual's formula misplaces this form; AMD's Matrix Instruction Calculator gives these lanes.
        lane = column + n * (block + blocks * row)
    return MatrixSlots(64, a, a.transpose(0, 2, 1), item * 64 + lane)
