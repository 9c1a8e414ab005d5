"""What a check reports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from emu.isa.interface import SourceLine

_SUPPRESSION = re.compile(r"#.*\bemu: *ignore\b(?:\[([\w, ]*)\])?")


@dataclass(frozen=True)
class Site:
    """One side of a finding."""

    action: str  # such as "read"
    chain: tuple[SourceLine, ...]  # innermost first
    instruction: str = ""
    program: tuple[int, int, int] | None = None
    wave: int | None = None
    lanes: tuple[int, ...] = ()
    is_inferred: bool = False

    def _who(self) -> str:
        runs = [[lane for _, lane in run] for _, run in groupby(enumerate(self.lanes), lambda pair: pair[1] - pair[0])]
        lanes = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        parts = [f"program id {self.program}" * bool(self.program), f"wave {self.wave}" * (self.wave is not None)]
        return ", ".join(filter(None, [*parts, f"lane{'s' * (len(self.lanes) > 1)} {lanes}" * bool(lanes)]))

    def describe(self) -> list[str]:
        lines = [] if self.chain else [f"{self.action} on no known line"]
        for depth, frame in enumerate(self.chain):
            remark = " (inferred: the compiler merged this instruction's lines)" * (self.is_inferred and not depth)
            lines += [f"{'  called from' if depth else f'{self.action} at'} {frame}{remark}", f"    {frame.text}"]
        return [line for line in (*lines, f"  {self._who()}", f"  {self.instruction}") if line.strip()]

    def as_json(self) -> dict[str, Any]:
        chain = [{"line": str(frame), "text": frame.text} for frame in self.chain]
        return {"action": self.action, "chain": chain} | {
            name: getattr(self, name) for name in ("instruction", "program", "wave", "lanes")
        }


@dataclass(frozen=True)
class Finding:
    check: str
    kernel: str
    message: str
    sites: tuple[Site, ...]
    place: str  # the tensor element, LDS byte or register
    advice: str
    count: int = 1

    @property
    def lines(self) -> tuple[str, ...]:
        """`file.py:LINE` of each side."""
        return tuple(str(site.chain[0]) for site in self.sites if site.chain)

    @property
    def cause(self) -> tuple[Any, ...]:
        """Equal for repeats."""
        return self.check, self.kernel, self.message, frozenset(site.chain for site in self.sites)

    @property
    def is_suppressed(self) -> bool:
        comments = (_SUPPRESSION.search(frame.text) for site in self.sites for frame in site.chain)
        return any(match and (match[1] is None or self.check in re.split("[, ]+", match[1])) for match in comments)

    def __str__(self) -> str:
        lines = [line for site in self.sites for line in site.describe()]
        lines += [f"where: {self.place}"] * bool(self.place) + [f"usual mend: {self.advice}"]
        times = f" ({self.count:,} times)" * (self.count > 1)
        return "\n  ".join([f"{self.check}: kernel {self.kernel}: {self.message}{times}", *lines])

    def as_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("check", "kernel", "message", "count", "place", "advice")}
        return facts | {"sites": [site.as_json() for site in self.sites]}


def folded(findings: Iterable[Finding]) -> list[Finding]:
    """The first of each cause, with the count of all."""
    firsts: dict[Any, Finding] = {}
    for finding in findings:
        first = firsts.get(finding.cause)
        firsts[finding.cause] = replace(first, count=first.count + finding.count) if first else finding
    return list(firsts.values())
