"""Counts the time of one case, and raises an exception in it once that time is up."""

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

    @contextmanager
    def watching(self) -> Iterator[None]:
        is_over, earlier_threads = threading.Event(), set(threading.enumerate())
        watcher = threading.Thread(target=self._watch, args=(is_over, threading.get_ident()), daemon=True)
        with ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                undo.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._on_signal) or signal.SIG_DFL)
            undo.enter_context(_threads_ending_quietly())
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
        is_charged = True
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            is_charged, can_raise = _look_at(thread)
            self._count(is_charged)
            if self.is_overdue:
                clock.request_stop(self._strike)
                # Only then, since a signal also breaks off the system calls of native code.
                if can_raise and thread == threading.main_thread().ident:
                    signal.pthread_kill(thread, _SIGNAL)
        self._count(is_charged)

    def _count(self, is_charged: bool) -> None:
        previous, self._last_look = self._last_look, monotonic()
        if is_charged:
            self._spent += self._last_look - previous

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        if stacks.is_in_the_suites_code(frame):
            clock.stopping_point()

    def _strike(self) -> None:
        frame = sys._getframe()
        if not (stacks.is_tidying(frame) or stacks.is_uncharged(frame) or self._lets_unwind(sys.exception())):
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


def _look_at(thread: int) -> tuple[bool, bool]:
    """Whether the case that runs on this thread pays for the present moment, and whether a signal may stop it."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # or this frame would refer to itself, and keep the case's tensors alive
    is_charged = not any(stacks.is_uncharged(frame) for frame in frames.values())
    return is_charged, stacks.is_in_the_suites_code(frames.get(thread))


def _wait_briefly_for(threads: set[threading.Thread]) -> None:
    """They need a moment to reach a stopping point. A launch that went on would hold up those of later cases."""
    deadline = monotonic() + _SECONDS_TO_UNWIND
    for thread in threads:
        # A thread that native code started cannot be joined.
        while thread.is_alive() and monotonic() < deadline:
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
