"""The part of `small_suite` that lives inside pytest: it draws the sample, or runs it and times each case."""

import hashlib
import json
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
import triton  # noqa: F401 (before a conftest.py puts a checkout's unbuilt `triton` on the path)

from emu import clock

WHOLE = "the tests"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--times", type=Path, help="The file to write the result to.")
    parser.addoption("--draw", type=int, help="Only choose this many cases.")
    parser.addoption("--draw-seed", type=int)
    parser.addoption("--sample", type=Path, help="Run the cases that this file lists.")
    parser.addoption("--cpu-time", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.cpu_time:
        clock.perf_counter = time.process_time
    config.pluginmanager.register(_Draw() if config.option.draw else _Timer(config))


class _Draw:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        """A case's rank depends on the seed and its own name alone, so most of a sample outlasts a change of suite."""

        def rank(name: str) -> bytes:
            return hashlib.sha256(f"{config.option.draw_seed} {name}".encode()).digest()

        sample = sorted((item.nodeid for item in items), key=rank)[: config.option.draw]
        config.option.times.write_text(json.dumps({"sample": sample}))
        items.clear()


def _age_of_process() -> float:
    """In seconds. The kernel gives its start in hundredths of a second after the boot."""
    started = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) / 100
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


class _Timer:
    def __init__(self, config: pytest.Config) -> None:
        self._sample = set(json.loads(config.option.sample.read_text()))
        self._functions = {name.partition("[")[0].rpartition("::")[2] for name in self._sample}
        self._seconds: dict[str, dict[str, float]] = {}
        self._not_passed: set[str] = set()
        self._start_up = 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str) -> list[Any] | None:
        """Tens of thousands of other cases would only slow the start and the garbage collector."""
        return [] if name.startswith("test") and name not in self._functions else None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid in self._sample]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        self._start_up = time.process_time() if session.config.option.cpu_time else _age_of_process()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        before = {WHOLE: clock.perf_counter(), **clock.seconds}
        result = yield
        after = {WHOLE: clock.perf_counter(), **clock.seconds}
        self._seconds[item.nodeid] = {account: after[account] - before[account] for account in before}
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self._not_passed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        passed = {case: seconds for case, seconds in self._seconds.items() if case not in self._not_passed}
        session.config.option.times.write_text(json.dumps({"start-up": self._start_up, "passed": passed}))
