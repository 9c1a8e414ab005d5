"""The part of the runner that lives inside pytest: it chooses test functions, and logs each outcome with its cause."""

import random
from collections.abc import Generator
from pathlib import Path
from traceback import extract_tb
from typing import Any

import pytest

import emu
from emu.pytest_plugin.time_limit import is_skipped_for_size
from tools.conformance import outcomes
from tools.conformance.outcomes import Outcome, function_of


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--function-count", type=int)
    parser.addoption("--outcomes", type=Path)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A function's rank depends on the seed and its own name alone, so most of a choice outlasts a change of suite."""
    if count := config.option.function_count:
        seed = config.option.emu_seed or 0
        names = {function_of(item.nodeid) for item in items}
        ranked = sorted(names, key=lambda name: random.Random(f"{seed} {name}").random())
        chosen = set(ranked[:count])
        items[:] = [item for item in items if function_of(item.nodeid) in chosen]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """This comes after --emu-sample, which would otherwise take other cases in place of those that are done."""
    done = set(getattr(session.config, "workerinput", {}).get("done", ()))
    session.items[:] = [item for item in session.items if item.nodeid not in done]


def cause_of(error: BaseException) -> str:
    files = [frame.filename for frame in extract_tb(error.__traceback__)]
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


def _failure(report: Any) -> Outcome:
    text = str(report.longrepr)
    if text.startswith("emu: "):
        return Outcome(report.nodeid, "finding", text.splitlines()[0], text)
    cause = getattr(report, "cause", "crash" if "crashed" in text else "other")
    return Outcome(report.nodeid, cause, getattr(report, "headline", ""), f"{text}\n{report.capstderr}")


def _skip(report: Any) -> Outcome:
    reason = report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else ""
    return Outcome(report.nodeid, outcomes.TIME_OUT if is_skipped_for_size(report) else outcomes.SKIPPED, reason)


class _Log:
    """Runs beside the workers, so that it also hears of one that crashed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._done = list(outcomes.read(path))

    def pytest_configure_node(self, node: Any) -> None:
        """A worker that replaces one that crashed must collect the same cases, although the log has grown."""
        node.workerinput["done"] = self._done

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            outcomes.append(self._path, _failure(report))
        elif report.skipped:
            outcomes.append(self._path, _skip(report))
        elif report.when == "call":
            kind = outcomes.PASSED if report.emu_has_launched else outcomes.PASSED_WITHOUT_LAUNCH
            outcomes.append(self._path, Outcome(report.nodeid, kind))

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            text = str(report.longrepr)
            outcomes.append(self._path, Outcome(report.nodeid, outcomes.NOT_COLLECTED, text.splitlines()[-1], text))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        session.config.option.tbstyle = "no"  # the log has the tracebacks, so pytest need not print them


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Log(config.option.outcomes))
