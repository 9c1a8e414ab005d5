"""The programs that run at once, and the reasons for which they may have to part."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle

LARGEST_BATCH = 4096


class Unbatchable(Exception):
    """The programs must run one at a time."""


class Diverged(Exception):
    def __init__(self, keys: Array) -> None:
        self.keys = keys  # a row for each program; those with equal rows still agree


class TooMany(Exception):
    def __init__(self, most: int) -> None:
        self.most = most  # programs in a batch


def rows_of(handle: TensorHandle) -> Array:
    """With the axis for programs."""
    return handle.data[None] if handle.data.ndim == 1 else handle.data  # type: ignore[no-any-return]


def with_equal_rows(*arrays: Array, count: int = 1) -> list[Array]:
    count = max(count, *map(len, arrays))
    return [rows if len(rows) == count else np.broadcast_to(rows, (count, *rows.shape[1:])) for rows in arrays]


def agreed(values: Array) -> Array:
    """The row that all programs have."""
    if values.ndim == 1:
        return values
    if (values != values[0]).any():
        raise Diverged(values)
    return values[0]  # type: ignore[no-any-return]


def run_in_groups(count: int, run: Callable[[Array], None]) -> int:
    """`run` gets the places in the batch of some programs. Returns how many groups there were in the end."""
    waiting, finished = [np.arange(count)], 0
    while waiting:
        try:
            run(ranks := waiting.pop())
            finished += 1
        except Diverged as divergence:
            _, numbers = np.unique(divergence.keys, axis=0, return_inverse=True)
            order = np.argsort(numbers := numbers.ravel(), kind="stable")
            waiting += np.split(ranks[order], np.bincount(numbers).cumsum()[:-1])[::-1]
    return finished


class Backlog:
    """The programs that have yet to run, in their order."""

    def __init__(self, order: Iterable[int], size: int) -> None:
        self.size = size  # of a batch
        self._order = iter(order)
        self._drawn: list[int] = []

    def batch(self) -> list[int]:
        self._drawn += islice(self._order, max(self.size - len(self._drawn), 0))
        return self._drawn[: self.size]

    def remove(self, count: int) -> None:
        del self._drawn[:count]

    def __iter__(self) -> Iterator[int]:
        return chain(self._drawn, self._order)
