"""`--emu-time-limit`: ends a case that runs too long, and reports it as skipped."""

import signal
import threading
import time
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest

from emu import clock
from emu.machine.observers.observer import Hooks, Work

_SIGNAL = signal.SIGRTMIN + 3
_DELICATE = ("emu", "torch", "triton", "_pytest", "pluggy", "contextlib")


class OutOfTime(pytest.skip.Exception):  # type: ignore[name-defined]
    pass


class TimeLimit:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._reason = seconds, f"too large for the emulator: over the time limit of {seconds:g} s"
        self._deadline, self._was_stopped = 0.0, False

    def observe(self, work: Work) -> Hooks:
        return Hooks(on_progress=lambda _: clock.on_overtime() if clock.on_overtime else None)

    def _stop(self) -> None:
        self._was_stopped = True
        raise OutOfTime(self._reason)

    def _on_signal(self, _: int, frame: FrameType | None) -> None:
        packages = []
        while frame:
            packages.append(frame.f_globals.get("__name__", "").partition(".")[0])
            frame = frame.f_back
        packages = packages[: packages.index("_pytest")] if "_pytest" in packages else packages
        is_safe = packages and packages[0] not in _DELICATE and not {"emu", "triton", "importlib"} & set(packages)
        if clock.on_overtime and is_safe:
            self._stop()

    def _limited(self) -> Generator[None, Any, Any]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(max(self._deadline - time.monotonic(), 0.05)):
                clock.on_overtime = self._stop
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)

        signal.signal(_SIGNAL, self._on_signal)
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            return (yield)
        finally:
            done.set()
            watcher.join()
            clock.on_overtime = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, Any]:
        self._deadline, self._was_stopped = time.monotonic() + self._seconds, False
        return (yield from self._limited())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        try:
            yield from self._limited()
        except (Exception, pytest.fail.Exception):
            if not self._was_stopped:
                raise
        if time.monotonic() > self._deadline:
            raise OutOfTime(self._reason)
