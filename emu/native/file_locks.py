"""Locks between processes and threads, which save repeated work. Nothing may need one in order to be right."""

import fcntl
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A holder may be stopped in a debugger, or be waiting for us. After this long we go on without the lock.
PATIENCE_SECONDS = 300.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05

_held: dict[tuple[int, str], int] = {}  # the descriptor, by thread and path


@contextmanager
def locking(path: str) -> Iterator[None]:
    """The kernel frees the lock of a process that dies. Where no lock can be had, the block runs without one.

    The file exists only while it is in use. A thread may take a lock that it already holds.
    """
    key = threading.get_ident(), path
    if key in _held or (descriptor := _acquire(path)) is None:
        yield
        return
    _held[key] = descriptor
    try:
        yield
    finally:
        if _held.pop(key, None) is not None:
            _release(path, descriptor)


def remove_if_free(path: str) -> None:
    """For the file of a holder that was killed."""
    with suppress(OSError):
        if (descriptor := _try_to_lock(path)) is not None:
            _release(path, descriptor)


def _acquire(path: str) -> int | None:
    start = time.monotonic()
    with suppress(OSError):  # a read-only folder, or a file system without locks
        while (waited := time.monotonic() - start) < PATIENCE_SECONDS:
            if (descriptor := _try_to_lock(path)) is not None:
                return descriptor
            time.sleep(min(_SHORTEST_PAUSE + waited / 16, _LONGEST_PAUSE))
    return None


def _try_to_lock(path: str) -> int | None:
    descriptor, is_locked = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), False
    try:
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file since we opened it.
            is_locked = os.path.samestat(os.fstat(descriptor), os.stat(path))
    finally:
        if not is_locked:
            os.close(descriptor)
    return descriptor if is_locked else None


def _release(path: str, descriptor: int) -> None:
    with suppress(OSError):
        os.unlink(path)
    os.close(descriptor)


def _drop_inherited() -> None:
    """A forked child would otherwise keep its parent's locks alive."""
    while _held:
        os.close(_held.popitem()[1])


os.register_at_fork(after_in_child=_drop_inherited)
