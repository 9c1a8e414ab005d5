"""Runs a deselected case in the place of one of the sample that skips itself."""

from collections.abc import Generator
from typing import Any

import pytest

from emu.pytest_plugin.time_limit import is_skipped_for_size

_Wrapper = Generator[None, Any, Any]


class StandIns:
    """A stand-in runs straight after the skipped case, in the same process, so no scheduler needs to know of it."""

    def __init__(self) -> None:
        self.used: set[str] = set()  # their node ids, from every worker
        self._offers: dict[pytest.Item, list[pytest.Item]] = {}
        self._taken: set[pytest.Item] = set()
        self._holder: pytest.Item | None = None  # the case of the sample whose place is being filled
        self._has_skipped = False

    def offer(self, kept: list[pytest.Item], spare: list[pytest.Item]) -> None:
        """All are cases of one function, with the best first."""
        for place, item in enumerate(kept):
            if hasattr(item.config, "workerinput"):
                # A worker cannot know which ones the others have taken, so each place begins with its own share.
                self._offers[item] = spare[place :: len(kept)] + spare
            else:
                self._offers[item] = spare

    def _next(self) -> pytest.Item | None:
        if not self._holder or not self._has_skipped:
            return None
        if self._session.shouldfail or self._session.shouldstop:
            return None
        return next((item for item in self._offers[self._holder] if item not in self._taken), None)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    # The outermost wrapper, so that a stand-in is not under the skipped case's time-out or filters of warnings.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> _Wrapper:
        self._has_skipped = False
        if item not in self._offers:
            return (yield)
        self._holder = item
        try:
            result = yield
            while stand_in := self._next():
                self._run(stand_in, item, nextitem)
            return result
        finally:
            self._holder = None

    def _run(self, stand_in: pytest.Item, holder: pytest.Item, nextitem: pytest.Item | None) -> None:
        self._taken.add(stand_in)
        # pytest-xdist requires that a report is of the item at the position that it scheduled.
        items = self._session.items
        position = items.index(holder)
        items[position] = stand_in
        try:
            stand_in.config.hook.pytest_runtest_protocol(item=stand_in, nextitem=nextitem)
        finally:
            items[position] = holder

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> _Wrapper:
        """Fixtures of a wider scope stay for the stand-in, though pytest was told that another case comes next."""
        stand_in = self._next()
        if not stand_in:
            return (yield)
        state = self._session._setupstate
        tear_down = state.teardown_exact
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(state, "teardown_exact", lambda _: tear_down(stand_in))
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> _Wrapper:
        report = yield
        # pytest-xdist sends a report's attributes along with it.
        report.emu_is_stand_in = item in self._taken
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # The reports of a test's subtests come before its own.
        if report.when != "teardown":
            self._has_skipped = report.skipped and not hasattr(report, "wasxfail") and not is_skipped_for_size(report)
        if getattr(report, "emu_is_stand_in", False) and report.nodeid not in self.used:
            self.used.add(report.nodeid)
            self._session.testscollected += 1  # or the progress would pass 100%

    def pytest_sessionfinish(self) -> None:
        """Those that ran no longer count as deselected."""
        terminal = self._session.config.pluginmanager.get_plugin("terminalreporter")
        if not terminal or not self._taken:
            return
        if left_out := [item for item in terminal.stats.pop("deselected", []) if item not in self._taken]:
            terminal.stats["deselected"] = left_out
