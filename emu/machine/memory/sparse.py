"""Arrays that cost only the pages that are touched, and that stay so when they are copied or compared."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

HUGE_BYTES = 1 << 30  # below this, it is quicker to take every page
_MAP_NORESERVE = 0x4000  # without it, Linux refuses more than the host has
_PRESENT_OR_SWAPPED = 0b11 << 62  # in an entry of /proc/self/pagemap; see proc_pid_pagemap(5)


def sparse_zeros(shape: tuple[int, ...], dtype: Any = np.int64, dense_bytes: int = 0) -> NDArray[Any]:
    """Takes up memory only where it is touched. Up to a size of `dense_bytes` it does so in huge pages."""
    count = int(np.prod(shape))
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    memory = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), flags)
    if len(memory) <= dense_bytes:
        with suppress(OSError):  # a kernel without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def _starts_as_zeros(start: int, end: int) -> bool:
    """True of private memory with no file behind it."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        low, high = (int(bound, 16) for bound in span.split(b"-"))
        if low < end and start < high and not (inode == b"0" and permissions.endswith(b"p")):
            return False
    return True


def _touched(array: Bytes) -> list[slice]:
    """Everything outside these spans is zero."""
    start = array.ctypes.data
    first_page, skipped = divmod(start, mmap.PAGESIZE)
    page_count = -(-(skipped + len(array)) // mmap.PAGESIZE)
    entries = np.empty(0, np.uint64)
    with suppress(OSError):  # some sandboxes hide these files
        if _starts_as_zeros(start, start + len(array)):
            with open("/proc/self/pagemap", "rb") as pagemap:
                pagemap.seek(8 * first_page)
                entries = np.frombuffer(pagemap.read(8 * page_count), np.uint64)
    if len(entries) < page_count:
        return [slice(None)]
    is_touched = (entries & np.uint64(_PRESENT_OR_SWAPPED)) != 0
    edges = np.flatnonzero(np.diff(is_touched, prepend=False, append=False)) * mmap.PAGESIZE - skipped
    return [slice(max(low, 0), high) for low, high in edges.reshape(-1, 2).tolist()]


def _spans(*arrays: Bytes) -> list[slice]:
    return [slice(None)] if len(arrays[0]) < HUGE_BYTES else [span for array in arrays for span in _touched(array)]


def copy_of(array: Bytes) -> Bytes:
    if len(array) < HUGE_BYTES:
        return array.copy()
    copy = sparse_zeros(array.shape, np.uint8)
    for span in _touched(array):
        copy[span] = array[span]
    return copy


def assign(destination: Bytes, source: Bytes) -> None:
    for span in _spans(destination, source):
        destination[span] = source[span]


def are_equal(first: Bytes, second: Bytes) -> bool:
    return all(_are_equal(first[span], second[span]) for span in _spans(first, second))


def _are_equal(first: Bytes, second: Bytes) -> bool:
    unit = np.uint8 if len(first) % 8 else np.uint64
    return np.array_equal(first.view(unit), second.view(unit))
