"""Reads the marks of an area as stretches of bytes that have the same ones. Compiled by numba."""

import numpy as np

from emu.checks.footprints import POLLED, READ, UPDATED, WRITTEN, Runs
from emu.checks.races.compiling import compiled, entry_point, inlined
from emu.checks.races.marks import CHUNK_SHIFT, Area, Marks, marks_at, with_any
from emu.checks.races.planes import WORD_BITS, WORD_SHIFT, words_of
from emu.checks.races.records import Words
from emu.machine.memory.sparse import Bytes

_USUAL_COUNT = 16


def runs_of(marks: Marks, area: Area) -> Runs:
    rows = np.empty((3, _USUAL_COUNT), np.int64)
    if (count := _list_runs(marks, area, rows)) > _USUAL_COUNT:
        _list_runs(marks, area, rows := np.empty((3, count), np.int64))
    return Runs(rows[0, :count], rows[1, :count], rows[2, :count].astype(np.uint8))


@inlined
def _differences(marks: Marks, used: int, word: int, mark: int) -> int:
    """The bits of the word whose marks are other than `mark`."""
    bits = 0
    for one in (READ, WRITTEN, UPDATED, POLLED):
        bits |= with_any(marks, used & one, word) ^ (-1 if mark & one else 0)
    return bits


@compiled
def _is_filled(plane: Words, words: range, is_set: int) -> bool:
    part, differences = plane[words.start : words.stop], 0
    for number in range(len(part)):
        differences |= part[number] ^ (-1 if is_set else 0)
    return differences == 0


@inlined
def _all_have(marks: Marks, used: int, words: range, mark: int) -> bool:
    """Whether all the bits of those words have just that mark."""
    return (
        (not used & READ or _is_filled(marks.read, words, mark & READ))
        and (not used & WRITTEN or _is_filled(marks.written, words, mark & WRITTEN))
        and (not used & UPDATED or _is_filled(marks.updated, words, mark & UPDATED))
        and (not used & POLLED or _is_filled(marks.polled, words, mark & POLLED))
    )


@inlined
def _end_run(rows: Words, count: int, start: int, end: int, mark: int) -> int:
    if mark and count < rows.shape[1]:
        rows[0, count], rows[1, count], rows[2, count] = start, end, mark
    return count + (mark != 0)


@entry_point
def _list_runs(marks: Marks, area: Area, rows: Words) -> int:
    """Fills the columns with starts, ends and marks. Returns how many it needs, even if there are fewer."""
    count = start = mark = 0
    for offset in range(0, area.byte_count, 1 << CHUNK_SHIFT):
        first = area.first_bit + offset
        words = words_of(first, first + min(1 << CHUNK_SHIFT, area.byte_count - offset))
        if not (mark or marks.is_chunk_used[first >> CHUNK_SHIFT]) or _all_have(marks, area.marks_used, words, mark):
            continue
        for word in words:
            differences = _differences(marks, area.marks_used, word, mark)
            for bit in range(WORD_BITS if differences else 0):
                if (differences >> bit) & 1:
                    position = (word << WORD_SHIFT) + bit
                    count = _end_run(rows, count, start, position - area.first_bit, mark)
                    start, mark = position - area.first_bit, marks_at(marks, area.marks_used, position)
                    differences = _differences(marks, area.marks_used, word, mark)
    return _end_run(rows, count, start, area.byte_count, mark)


@entry_point
def fill_runs(flags: Bytes, starts: Words, ends: Words) -> None:
    for number in range(len(starts)):
        for offset in range(starts[number], ends[number]):
            flags[offset] = 1
