"""One spare thread for work that nothing waits for. It exists only while there is some."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_jobs: deque[Callable[[], None]] = deque()
_lock = threading.Lock()
_is_working = False


def submit(job: Callable[[], None]) -> None:
    """The job is dropped if the program ends, or forks, before its turn."""
    global _is_working
    with _lock:
        _jobs.append(job)
        if not _is_working:
            with suppress(RuntimeError):  # no more threads may start
                threading.Thread(target=_work, name="emu compiler").start()
                _is_working = True


def _work() -> None:
    global _is_working
    while True:
        with _lock:
            if not _jobs or not threading.main_thread().is_alive():
                _is_working = False
                return
            job = _jobs.popleft()
        # Whoever comes to need the result does the work again, and meets the error then.
        with suppress(Exception):
            job()


def _forget() -> None:
    global _lock, _is_working
    _jobs.clear()
    _lock, _is_working = threading.Lock(), False


os.register_at_fork(after_in_child=_forget)
