"""Sums launches by kernel, instruction and source line, for reports."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from emu.checks.findings import Finding, folded
from emu.isa.fidelity import FIDELITY_KINDS
from emu.machine.executable import Executable
from emu.machine.scheduler import Counts
from emu.runtime.launch.record import ExecutedLaunch, Executions, LaunchRecord, executed_rows

_MEMORY = re.compile(r"(buffer|global|flat|scratch|cluster|tensor|s|tl)[_.](load|store|atomic)|ds_")
_PROGRAMS_KEPT = 32
_LINES_SHOWN = 3
NO_LINE = "(no line)"


class Tally:
    def __init__(self) -> None:
        self.launches: Counter[str] = Counter()
        self.findings: list[Finding] = []
        self._recent: dict[Executable, Counts] = {}
        # By kernel, source line, instruction, and the kind and note of its fidelity.
        self._executions: Counter[tuple[str, str, str, str, str]] = Counter()

    def add(self, launch: LaunchRecord) -> None:
        self.launches[launch.kernel] += 1
        if isinstance(launch, ExecutedLaunch):
            self._recent[launch._executable] = launch._executions + self._recent.get(launch._executable, np.uint64(0))
        else:
            self._count(launch.kernel, launch._rows())
        if len(self._recent) > _PROGRAMS_KEPT:
            self._fold()

    def add_finding(self, finding: Finding) -> None:
        self.findings = folded([*self.findings, finding])

    def _count(self, kernel: str, rows: Iterable[Executions]) -> None:
        for line, name, fidelity, times in rows:
            self._executions[kernel, str(line or NO_LINE), name, fidelity.kind, fidelity.note] += times

    def _fold(self) -> None:
        for executable, counts in self._recent.items():
            self._count(executable.name, executed_rows(executable, counts))
        self._recent.clear()

    def rows(self) -> list[list[Any]]:
        """Plain data, which `merge` takes from another process."""
        self._fold()
        return [[*key, count] for key, count in self._executions.items()]

    def merge(self, rows: list[list[Any]]) -> None:
        self._executions.update({tuple(row[:-1]): row[-1] for row in rows})

    def kernels(self) -> dict[str, Any]:
        """As `--report` writes it."""
        kernels: dict[str, Any] = {
            name: {"launches": count, "instructions": 0, "counts": Counter(), "fidelity": {}, "lines": {}}
            for name, count in self.launches.items()
        }
        for kernel, line, name, kind, note, count in self.rows():
            entry = kernels[kernel]
            entry["instructions"] += count
            entry["counts"][name] += count
            entry["fidelity"].setdefault(kind, {}).setdefault(name, {"note": note, "lines": []})["lines"].append(line)
            totals = entry["lines"].setdefault(line, dict.fromkeys(("instructions", "memory", "matrix"), 0))
            totals["instructions"] += count
            totals["memory"] += count * bool(_MEMORY.match(name))
            totals["matrix"] += count * name.startswith(("v_mfma", "v_wmma", "tl.dot"))
        return kernels

    def fidelity_summary(self) -> list[str]:
        """Empty if nothing ran."""
        totals: Counter[str] = Counter()
        doubts: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        for _, line, name, kind, note, count in self.rows():
            totals[kind] += count
            if kind != "exact":
                doubts[kind, name, note][line] += count
        if not totals:
            return []
        summary = ["instructions run: " + ", ".join(f"{totals[kind]:,} {kind}" for kind in FIDELITY_KINDS)]
        for (kind, name, note), lines in sorted(doubts.items()):
            more = f" and {len(lines) - _LINES_SHOWN} more" if len(lines) > _LINES_SHOWN else ""
            summary += [
                f"  {kind}: {name}, {note}",
                f"    at {', '.join(line for line, _ in lines.most_common(_LINES_SHOWN))}{more}",
            ]
        return summary
