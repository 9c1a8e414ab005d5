"""The shadow of memory, and the suspects that are noted in it.

Memory is shadowed in cells, each as wide as the narrowest write to that memory. A cell remembers its last write,
its last atomic, and each wave's last read since. An access is remembered as a `Touch`.
"""

from enum import IntEnum
from typing import NamedTuple

from emu.checks.races.order import Clocks, Graph, Words, compiled


class Trouble(IntEnum):
    RACING_READ = 0
    RACING_WRITES = 1
    EARLY_READ = 2  # of what a transfer has yet to deliver
    EARLY_WRITE = 3  # likewise
    REFILL = 4  # of what is still being read
    UNSET_READ = 5
    MISSED_BARRIER = 6


class Touch(NamedTuple):
    stamp: int  # from the top: time, wave, the cell's offset in a lane's bytes, and whether it is a transfer's
    place: int  # the workgroup, above the instruction
    lanes: int  # a bit for each


TIME_SHIFT, WAVE_SHIFT, OFFSET_SHIFT, GROUP_SHIFT = 16, 5, 1, 24
WAVE_MASK, INSTRUCTION_MASK = (1 << TIME_SHIFT - WAVE_SHIFT) - 1, (1 << GROUP_SHIFT) - 1
STAMP, PLACE, LANES = range(3)

# A suspect's words: two touches, of which the first is the read if there is one. It stands for `WEIGHT` like it.
FIRST, SECOND = 0, 3
TROUBLE, WEIGHT, IN_LDS, ADDRESS, WIDTH, SUSPECT_WORDS = range(6, 12)
_KEPT_IN_FULL = 1 << 15  # suspects of one instruction and trouble; later ones are sampled ever more thinly

# A cell's words follow the touch of its last write. `WRITERS` has a bit for each wave that wrote the same value.
WRITERS, FLAGS, CELL_WORDS = range(3, 6)
# The flags count transfers on their way in and out, and then have a bit for each reader.
INCOMING, OUTGOING, IS_BARRIER, HAS_ATOMIC, READERS = 1, 1 << 12, 1 << 24, 1 << 25, 30
COUNT_MASK = (1 << 12) - 1
MOST_READERS = 32  # one more holds a reader that another workgroup's displaced
NODE, ATOMIC_WORDS = 3, 4  # after the touch of the last atomic: all that atomics have published here

# A memory's row. Its cells are 2^SHIFT bytes wide; `NEEDED` is what the writes seen so far allow.
START, SIZE, SHIFT, NEEDED, FIRST_CELL = range(5)
UNWRITTEN = 5  # as a shift: reads are not followed


class Cells(NamedTuple):
    cells: Words  # [cell, word]
    readers: Words  # [reader, cell, word]
    atomics: Words  # [cell, word]


class Resident(NamedTuple):
    """What is kept for each workgroup that runs at one time."""

    current: Words  # its place in the grid, and whether it has anything to publish
    clocks: Clocks
    lds: Cells
    barriers: Words  # [wave]: how many it has reached, its place at the last one, and at its end


class Suspects(NamedTuple):
    rows: Words  # the first counts them
    counts: Words  # [instruction, trouble]


class Shared(NamedTuple):
    memories: Words  # the first is LDS
    cells: Cells
    graph: Graph
    suspects: Suspects
    waves_per_workgroup: int
    lds_cells: int  # of one workgroup in a cluster
    releases_by_fence: bool
    polls: bool


@compiled
def recall(row: Words) -> Touch:
    return Touch(row[STAMP], row[PLACE], row[LANES])


@compiled
def remember(row: Words, touch: Touch) -> None:
    row[STAMP], row[PLACE], row[LANES] = touch


@compiled
def suspect(suspects: Suspects, trouble: Trouble, where: tuple[int, int, int], first: Touch, second: Touch) -> None:
    """`where` says whether it is in LDS, and gives the cell's address and width."""
    rows, instruction = suspects.rows, first.place & INSTRUCTION_MASK
    suspects.counts[instruction, trouble.value] += 1
    stride = suspects.counts[instruction, trouble.value] // _KEPT_IN_FULL + 1
    # By time, so that the lanes of one access are kept together.
    if ((first.stamp >> TIME_SHIFT) * 0x9E3779B1 >> 16) % stride == 0 and rows[0, 0] + 1 < len(rows):
        rows[0, 0] += 1
        row = rows[rows[0, 0]]
        remember(row[FIRST:], first)
        remember(row[SECOND:], second)
        row[TROUBLE], row[WEIGHT] = trouble.value, stride
        row[IN_LDS], row[ADDRESS], row[WIDTH] = where
