"""The part of the runner that lives inside pytest: sampling, time limits and causes."""

import json
import random
import signal
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from traceback import extract_tb
from typing import Any

import pytest

import emu


class TimeLimit(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--sample-size", type=int)
    parser.addoption("--sample-seed", type=int)
    parser.addoption("--time-limit", type=float)
    parser.addoption("--outcomes", type=Path)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A function's sample depends on the seed and its own cases alone."""
    by_function = defaultdict(list)
    for item in items:
        by_function[item.nodeid.partition("[")[0]].append(item)
    size, seed = config.option.sample_size, config.option.sample_seed
    items[:] = [
        item
        for name, cases in by_function.items()
        for item in random.Random(f"{seed} {name}").sample(cases, min(size, len(cases)))
    ]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    def expire(*_: Any) -> None:
        raise TimeLimit(f"over {item.config.option.time_limit} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, item.config.option.time_limit)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def cause_of(error: BaseException) -> str:
    files = [frame.filename for frame in extract_tb(error.__traceback__)]
    if isinstance(error, TimeLimit):
        return "time-out"
    if isinstance(error, emu.UnsupportedError):
        return "unsupported instruction"
    if isinstance(error, emu.KernelFault):
        return "kernel fault"
    if type(error).__module__.startswith("triton.") or any("/triton/compiler/" in file for file in files):
        return "compiler"
    is_in_torch = any("/runtime/torch/" in file for file in files[-3:]) or "/torch/cuda/" in files[-1]
    if is_in_torch or (not isinstance(error, AssertionError) and "torch.cuda" in str(error)):
        return "torch device"
    return "wrong value" if isinstance(error, AssertionError) else "other"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if report.failed and call.excinfo:
        headline = next(filter(str.strip, str(call.excinfo.value).splitlines()), "")
        report.cause, report.headline = cause_of(call.excinfo.value), f"{call.excinfo.typename}: {headline}"
    return report


class _Outcomes:
    """Runs beside the workers, so that it also hears of one that crashed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._results: dict[str, dict[str, str]] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            cause = getattr(report, "cause", "crash" if "crashed" in str(report.longrepr) else "other")
            message = getattr(report, "headline", "")
            if str(report.longrepr).startswith("emu: "):
                cause, message = "finding", str(report.longrepr).splitlines()[0]
            self._results[report.nodeid] = {"outcome": cause, "message": message}
        elif report.skipped or report.when == "call":
            self._results[report.nodeid] = {"outcome": report.outcome, "message": ""}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._results[report.nodeid] = {
                "outcome": "not collected",
                "message": str(report.longrepr).splitlines()[-1],
            }

    def pytest_sessionfinish(self) -> None:
        self._path.write_text(json.dumps(self._results))


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Outcomes(config.option.outcomes))
