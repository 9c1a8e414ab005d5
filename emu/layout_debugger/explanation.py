"""Lists the conversions and LDS round trips of the kernels that a program launches, with what each cost."""

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from emu.errors import EmuError, UsageError
from emu.layout_debugger.kernel_report import KernelReport, Transfer
from emu.layout_debugger.page import Drawable, HeatRow, Listing, ListingLine, Page, View
from emu.layout_debugger.wording import describe_cost, describe_kernel, describe_transfer
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.scheduler import Counts, Schedule
from emu.profile.traffic import Cost
from emu.runtime.active import inspecting
from emu.runtime.triton.kernels import KERNELS

_CONTEXT_LINES = 3


class Explanation(Drawable):
    """It grows with each launch."""

    def __init__(self) -> None:
        self._reports: dict[Executable, KernelReport] = {}

    def _inspect(self, dispatch: Dispatch, schedule: Schedule) -> tuple[Schedule, Callable[[Counts], None]]:
        if schedule.observation:
            raise UsageError("one `explain` cannot be inside another")
        if (executable := dispatch.executable) not in self._reports:
            self._reports[executable] = KernelReport(
                executable, KERNELS[executable]() if executable in KERNELS else None
            )
        report = self._reports[executable]
        report.launches += 1
        return replace(schedule, observation=report.traffic.observation(dispatch)), report.traffic.finish

    def as_json(self) -> dict[str, Any]:
        return {"kernels": [report.as_json() for report in self._dearest_first()]}

    def _dearest_first(self) -> list[KernelReport]:
        return sorted(self._reports.values(), key=lambda report: -sum(item.cost.total for item in report.transfers()))

    def __str__(self) -> str:
        return "\n\n".join("\n".join(describe_kernel(kernel)) for kernel in self.as_json()["kernels"])

    def _page(self) -> Page:
        reports = self._dearest_first()
        views = [_view(report, transfer) for report in reports for transfer in report.transfers()]
        heat = [
            HeatRow(f"{report.executable.name}, line {line.number if line else '?'}: {name}", cost._by_bank.tolist())
            for report in reports
            for (line, name), cost in report.by_line_and_instruction().items()
            if cost.lds_passes
        ]
        return Page("Layout conversions", views, heat, [item for report in reports for item in _listings(report)])


def _view(report: KernelReport, transfer: Transfer) -> View:
    facts = transfer.as_json()
    line = transfer.lines[0].number if transfer.lines else "?"
    title = f"{report.executable.name}, line {line}: {transfer.kind}, cost {transfer.cost.total:,}"
    with suppress(EmuError):
        return View(title, *transfer.panels(), describe_transfer(facts))
    return View(title, (), [], [*describe_transfer(facts), "These layouts cannot be drawn."])


def _listings(report: KernelReport) -> Iterator[Listing]:
    costs, numbers = report.by_line(), defaultdict(list)
    for line in filter(None, costs):
        numbers[line.path].append(line.number)
    for path, ran in numbers.items():
        known = {line.number: cost for line, cost in costs.items() if line and line.path == path}
        shown = sorted({near for number in ran for near in range(number - _CONTEXT_LINES, number + _CONTEXT_LINES + 1)})
        lines = []
        for number in shown:
            cost = known.get(number, Cost())
            if text := linecache.getline(path, number):
                lines.append(ListingLine(number, text.rstrip(), cost.total, describe_cost(cost.as_json(), brief=True)))
        yield Listing(f"{report.executable.name} in {path}", lines)


@contextmanager
def explain() -> Iterator[Explanation]:
    """Measures every launch inside the `with` block, on any `emu.device`."""
    explanation = Explanation()
    with inspecting(explanation._inspect):
        yield explanation
