"""Counts the time of one case, and raises an exception in it once that time is up."""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic, sleep  # by name, since tests mock those of the module
from types import FrameType
from typing import Any

import pytest

from emu import clock
from emu.pytest_plugin import stacks
from emu.runtime.launch.stream import wait_for_the_running_launch

# pytest-timeout has SIGALRM. This one is ignored by default, so a late one does no harm.
_SIGNAL = signal.SIGURG
_SECONDS_BETWEEN_LOOKS = 0.01
_SECONDS_TO_UNWIND = 1.0
# Programs catch these as a matter of course, and may do all their work in the handler.
_ROUTINE_ERRORS = (ImportError, LookupError, AttributeError, StopIteration)


class OutOfTime(pytest.skip.Exception):  # type: ignore[name-defined]
    """Not an `Exception`, so few tests catch it. As with any skip, pytest remembers it for a fixture's other users."""


class Watchdog:
    """Torch and the emulator stop at the clock's stopping points. A signal stops the suite's own code."""

    def __init__(self, limit: float) -> None:
        self.has_struck = False
        self._limit, self._spent = limit, 0.0
        self._last_look = monotonic()
        self._unwinding_since: float | None = None

    @property
    def is_overdue(self) -> bool:
        return self.has_struck or self._spent > self._limit

    def lift_limit(self) -> None:
        self._limit = math.inf

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_over, earlier_threads = threading.Event(), set(threading.enumerate())
        watcher = threading.Thread(target=self._watch, args=(is_over, threading.get_ident()), daemon=True)
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                undo.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._on_signal) or signal.SIG_DFL)
            undo.enter_context(_threads_ending_quietly())
            undo.enter_context(clock.counted_within_imports())
            undo.callback(clock.request_stop, None)
            self._last_look = monotonic()
            watcher.start()
            try:
                yield
            finally:
                is_over.set()
                watcher.join()
                if self.has_struck:
                    _wait_briefly_for(set(threading.enumerate()) - earlier_threads)
                    wait_for_the_running_launch()  # if it went on, it would hold up those of later cases

    @contextmanager
    def counting_apart(self) -> Iterator[None]:
        """The block has the whole limit to itself. The case is charged only if the block exceeds it."""
        if self.is_overdue:
            yield
            return
        before, self._spent = self._spent, 0.0
        try:
            yield
        finally:
            if not self.is_overdue:
                self._spent = before

    def _watch(self, is_over: threading.Event, thread: int) -> None:
        is_counting = True
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            is_counting = clock.is_counting()
            self._count(is_counting)
            if self.is_overdue:
                clock.request_stop(self._strike)
                # No sooner, since a signal also breaks off the system calls of native code.
                if is_counting and thread == threading.main_thread().ident:
                    signal.pthread_kill(thread, _SIGNAL)
        self._count(is_counting)

    def _count(self, is_counting: bool) -> None:
        previous, self._last_look = self._last_look, monotonic()
        if is_counting:
            self._spent += self._last_look - previous

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if stacks.is_in_a_debugger(frame):
            self.lift_limit()
        elif stacks.is_in_the_suites_code(frame):
            clock.stopping_point()

    def _strike(self) -> None:
        if not self.is_overdue or not clock.is_counting():
            return
        if not stacks.is_tidying(sys._getframe()) and not self._lets_unwind(sys.exception()):
            self.has_struck = True
            raise OutOfTime("the time limit was reached")

    def _lets_unwind(self, error: BaseException | None) -> bool:
        """A `finally` or `except` block may run on. The error may be the case's failure, which ours would replace."""
        if error is None:
            return False
        if not self.has_struck and not isinstance(error, _ROUTINE_ERRORS):
            return True
        self._unwinding_since = self._unwinding_since or monotonic()
        return monotonic() - self._unwinding_since < _SECONDS_TO_UNWIND


def _wait_briefly_for(threads: set[threading.Thread]) -> None:
    """They need a moment to reach a stopping point."""
    deadline = monotonic() + _SECONDS_TO_UNWIND
    for thread in threads:
        # A thread that native code started cannot be joined, and `is_alive` is false after an interrupted `join`.
        while thread in threading.enumerate() and monotonic() < deadline:
            sleep(_SECONDS_BETWEEN_LOOKS)


@contextmanager
def _threads_ending_quietly() -> Iterator[None]:
    report = threading.excepthook

    def report_others(ending: Any) -> None:
        if ending.exc_type is not OutOfTime:
            report(ending)

    threading.excepthook = report_others
    try:
        yield
    finally:
        if threading.excepthook is report_others:
            threading.excepthook = report
