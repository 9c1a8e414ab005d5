"""Two lines of the final summary: where the time went, and how many tests passed without launching a kernel."""

import time
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from emu import clock
from emu.profile.tally import Tally

_REST = "the rest"


class TimeSpent:
    def __init__(self) -> None:
        self._start, self._before = time.perf_counter(), dict(clock.seconds)
        self._of_workers: list[dict[str, float]] = []

    def _of_this_process(self) -> dict[str, float]:
        # Threads that work side by side can be charged more than has passed.
        spent = {account: max(seconds - self._before[account], 0.0) for account, seconds in clock.seconds.items()}
        return spent | {_REST: max(time.perf_counter() - self._start - sum(spent.values()), 0.0)}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["emu time"] = self._of_this_process()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if spent := getattr(node, "workeroutput", {}).get("emu time"):
            self._of_workers.append(spent)

    def summary(self) -> list[str]:
        totals: Counter[str] = Counter()
        for spent in self._of_workers or [self._of_this_process()]:
            totals.update(spent)
        heading = f"time, summed over {len(self._of_workers)} workers" if len(self._of_workers) > 1 else "time"
        return [f"{heading}: " + ", ".join(f"{seconds:.1f} s in {account}" for account, seconds in totals.items())]


class IdlePasses:
    """Such a test says nothing about kernels. Often the library has fallen back on torch."""

    def __init__(self, tally: Tally, is_verbose: bool) -> None:
        self._tally, self._is_verbose = tally, is_verbose
        self._activity_before = 0
        self._has_launched: dict[str, bool] = {}  # of each test that passed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None, Any, Any]:
        self._activity_before = self._tally.activity
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        # pytest-xdist sends a report's attributes along with it.
        report.emu_has_launched = self._tally.activity > self._activity_before
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call":
            return
        # The reports of a test's subtests come before its own.
        self._has_launched.pop(report.nodeid, None)
        if report.passed and not hasattr(report, "wasxfail"):
            self._has_launched[report.nodeid] = getattr(report, "emu_has_launched", False)

    def summary(self) -> list[str]:
        if not self._has_launched:
            return []
        idle = sorted(name for name, has_launched in self._has_launched.items() if not has_launched)
        tests = "test" if len(idle) == 1 else "tests"
        line = f"{len(idle):,} {tests} passed without launching any kernel"
        return [line, *(f"  {name}" for name in idle)] if self._is_verbose else [line]
