"""`--emu-time-limit`: reports a case that runs too long as skipped for its size."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import pytest

from emu import clock
from emu.pytest_plugin.watchdog import OutOfTime, Watchdog

_Wrapper = Generator[None, Any, Any]


class TimeLimit:
    """A case's time is that of its setup and its call. Its teardown always runs to the end."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._watchdog = seconds, Watchdog(seconds)
        self._reason = f"too large for the emulator: its size takes it over the time limit of {seconds:g} s"
        self._skipped: set[str] = set()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> _Wrapper:
        self._watchdog = Watchdog(self._seconds)
        with self._watchdog.watching():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> _Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        # It serves many cases, and the one that happens to come first should not pay for it.
        with self._watchdog.counting_apart():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> _Wrapper:
        with _letting_hypothesis_shrink(item), self._watchdog.watching():
            return (yield)

    # The innermost wrapper, so that xfail marks see a skip, and a finding can still turn it into a failure.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> _Wrapper:
        report = yield
        if self._is_too_large(call):
            call.excinfo = pytest.CallInfo.from_call(lambda: pytest.skip(self._reason), call.when).excinfo
            path, line, _ = item.reportinfo()
            report.outcome, report.longrepr = "skipped", (str(path), (line or 0) + 1, f"Skipped: {self._reason}")
        return report

    def _is_too_large(self, call: pytest.CallInfo[None]) -> bool:
        if call.excinfo and call.excinfo.errisinstance(OutOfTime):
            return True
        if call.when == "teardown":
            return False
        # A case that caught our exception went on with half its work done, so neither a pass nor a failure counts.
        return self._watchdog.has_struck or (self._watchdog.is_overdue and call.excinfo is None)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.skipped and self._reason in str(report.longrepr):
            self._skipped.add(report.nodeid)

    def summary(self) -> list[str]:
        if not self._skipped:
            return []
        return [f"cases skipped for their size, after {self._seconds:g} s: {len(self._skipped):,}"]


@contextmanager
def _letting_hypothesis_shrink(item: pytest.Item) -> Iterator[None]:
    """Hypothesis keeps a failure to itself while it looks for a smaller example, and a skip would discard it."""
    handle: Any = getattr(getattr(item, "obj", None), "hypothesis", None)
    if not hasattr(handle, "inner_test"):
        yield
        return
    from hypothesis.errors import HypothesisException

    test = handle.inner_test

    @wraps(test)
    def noting_failures(*args: Any, **kwargs: Any) -> Any:
        try:
            return test(*args, **kwargs)
        except (Exception, pytest.fail.Exception) as error:
            if not isinstance(error, HypothesisException):
                undo.enter_context(clock.unstoppable())
            raise

    with ExitStack() as undo:
        undo.callback(setattr, handle, "inner_test", test)
        handle.inner_test = noting_failures
        yield
