"""What a launch has done to each byte of global memory, and whether the order of that can matter. Compiled by numba.

Most launches only read some bytes and write others once. An area is *contested* if that is not so, and only then
does it need a shadow. A wave may also use bytes again and again, as long as it has those 64 bytes to itself.
"""

from typing import NamedTuple

import numpy as np

from emu.checks.footprints import POLLED, READ, UPDATED, WRITTEN
from emu.checks.races.compiling import compiled, inlined
from emu.checks.races.planes import WORD_SHIFT, bit_at, bits_in, words_of
from emu.checks.races.records import Record, Records, Words, borrowed_zeros
from emu.machine.memory.sparse import Bytes, sparse_zeros

CHUNK_SHIFT = 15  # a chunk is as many bytes as have their bits in one page of a plane
SEVERAL = -1  # as the owner of a word; one that nobody has used has 0


class Area(Record):
    """One allocation."""

    start: int
    byte_count: int
    first_bit: int  # in each plane; at the start of a chunk
    marks_used: int
    write_boundaries: int  # the offsets and sizes of all its writes, ORed together
    is_marked: bool
    has_unset: bool
    has_preset: bool
    has_gaps: bool  # bytes that no argument covers
    is_contested: bool


class Marks(NamedTuple):
    """A plane for each mark of a footprint. One is touched only where an area has used that mark."""

    read: Words
    written: Words
    owners: Words  # for each word of a plane, the one wave that has used its bytes
    updated: Words
    polled: Words
    preset: Words  # written before the launch
    is_chunk_used: Bytes

    @classmethod
    def empty(cls, bit_count: int, holder: object) -> "Marks":
        """They last as long as `holder`."""
        words = bit_count >> WORD_SHIFT
        usual = borrowed_zeros(3 * words, holder).reshape(3, words)
        return cls._make([*usual, *sparse_zeros((3, words)), np.zeros(bit_count >> CHUNK_SHIFT, np.uint8)])


@compiled
def area_at(areas: Records, address: int) -> Area:
    """Returns the area that holds the address, or else the last one, which is empty."""
    for number in range(len(areas)):
        if 0 <= address - areas[number].start < areas[number].byte_count:
            return areas[number]
    return areas[-1]


@inlined
def with_any(marks: Marks, wanted: int, word: int) -> int:
    """The bits of that word that have any of the wanted marks."""
    bits = marks.read[word] if wanted & READ else 0
    bits |= marks.written[word] if wanted & WRITTEN else 0
    bits |= marks.updated[word] if wanted & UPDATED else 0
    return bits | (marks.polled[word] if wanted & POLLED else 0)


@inlined
def marks_at(marks: Marks, used: int, position: int) -> int:
    found = READ * bit_at(marks.read, position) if used & READ else 0
    found |= WRITTEN * bit_at(marks.written, position) if used & WRITTEN else 0
    found |= UPDATED * bit_at(marks.updated, position) if used & UPDATED else 0
    return found | (POLLED * bit_at(marks.polled, position) if used & POLLED else 0)


@inlined
def has_unset(marks: Marks, area: Area, first: int, end: int) -> bool:
    for word in words_of(first, end):
        are_set = with_any(marks, area.marks_used & (WRITTEN | UPDATED), word)
        are_set |= marks.preset[word] if area.has_preset else 0
        if bits_in(word, first, end) & ~are_set:
            return True
    return False


@inlined
def _rivals_of(mark: int) -> int:
    """The marks that a byte must not have yet. Atomics do not race with each other, and an atomic load never does."""
    if mark == WRITTEN:
        return READ | WRITTEN | UPDATED
    if mark == READ:
        return WRITTEN | UPDATED
    return READ | WRITTEN if mark & UPDATED else 0


@inlined
def put_mark(marks: Marks, area: Area, first: int, end: int, mark: int, owner: int, may_collide: bool) -> None:
    """`owner` stands for the wave, or is SEVERAL for an access that does not keep the wave's own order.

    `may_collide` says whether other lanes of the same access may have these bytes too.
    """
    rivals = _rivals_of(mark) & area.marks_used
    own_rivals = rivals & WRITTEN if mark == WRITTEN and may_collide else 0
    clashes = 0
    for word in words_of(first, end):
        bits, earlier = bits_in(word, first, end), marks.owners[word]
        later = marks.owners[word] = SEVERAL if earlier and earlier != owner else owner
        clashes |= bits & with_any(marks, rivals if later == SEVERAL else own_rivals, word)
        if mark & READ:
            marks.read[word] |= bits
        if mark & WRITTEN:
            marks.written[word] |= bits
        if mark & UPDATED:
            marks.updated[word] |= bits
        if mark & POLLED:
            marks.polled[word] |= bits
    for chunk in range(first >> CHUNK_SHIFT, ((end - 1) >> CHUNK_SHIFT) + 1):
        marks.is_chunk_used[chunk] = 1
    area.marks_used |= mark
    if clashes:
        area.is_contested = True
