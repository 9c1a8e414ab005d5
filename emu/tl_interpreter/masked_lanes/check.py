"""The observer that runs some of a launch's programs on this engine first, and takes their writes back."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator

from emu.checks.findings import Finding, Notice, Site
from emu.compiler.python_source import parse_python
from emu.machine.dispatch import Schedule
from emu.machine.observers.observer import Hooks, Observer, Work
from emu.tl_interpreter.adapter import JITCallable
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.dependencies import user_functions
from emu.tl_interpreter.language import Language
from emu.tl_interpreter.launch import Call, Variant, rehearse
from emu.tl_interpreter.masked_lanes.following import MarkingBuilder, MarkingLanguage
from emu.tl_interpreter.masked_lanes.marks import UNDEFINED
from emu.tl_interpreter.program import Program
from emu.tl_interpreter.screens.lanes import LaneScreen

MOST_PROGRAMS = 64
_WAITS_FOR_OTHERS = re.compile(r"\bwhile\b.*(atomic_|load\()|atomic_poll|atomic_cas|volatile")
_ADVICE = "give the load other=, such as -inf for a maximum or 0 for a sum, or mask the lanes out with tl.where"


def has_load_without_other(function: JITCallable) -> bool:
    for node in ast.walk(parse_python(function.src)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "load":
            given = {*("pointer", "mask", "other")[: len(node.args)], *(keyword.arg for keyword in node.keywords)}
            is_none = any(keyword.arg == "other" and ast.unparse(keyword.value) == "None" for keyword in node.keywords)
            if "mask" in given and ("other" not in given or is_none):
                return True
    return False


def _sample(call: Call) -> list[int]:
    """The corners of the grid, where masks usually cut in, and programs from all over it."""
    x, y, z = call.grid
    corners = {i + x * (j + y * k) for i, j, k in itertools.product((0, x - 1), (0, y - 1), (0, z - 1))}
    count = MOST_PROGRAMS - len(corners)
    # Adding the number keeps a stride that the grid's width divides from staying in one column.
    return sorted(corners | {(number * call.workgroups // count + number) % call.workgroups for number in range(count)})


class Selection:
    """Which programs of one compiled kernel's launches are followed."""

    def __init__(self, function: JITCallable) -> None:
        self._may_wait = any(_WAITS_FOR_OTHERS.search(other.src) for other in user_functions([function]))
        self.screen = LaneScreen(lambda call: _sample(call) if self.is_sampled(call) else range(call.workgroups))

    def is_sampled(self, call: Call) -> bool:
        return call.workgroups > MOST_PROGRAMS and not self._may_wait


class MaskedLaneCheck:
    def __init__(self, selection: Selection, call: Call, schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self._selection, self._call, self._schedule, self._progress = selection, call, schedule, progress

    def observe(self, work: Work) -> Hooks:
        suspects = self._selection.screen.verdict(self._call, self._schedule)
        if suspects is None or suspects:
            # Where all programs run, a suspect may need what the others write.
            chosen = sorted(suspects or _sample(self._call)) if self._selection.is_sampled(self._call) else None
            rehearse(self._call, self._schedule, [self._progress, variant := _Marking(chosen)], "masked loads")
            self.findings = [self._finding(*use) for use in variant.builder.uses.values()]
        return Hooks()

    def _finding(self, mark: int, *sites: Site) -> Finding:
        if mark >= UNDEFINED:
            message = "lanes that a load without `other` masks off reach a global write, an address or a branch"
            return Finding("init", self._call.name, message, sites, "", _ADVICE)
        message = (
            "a load without `other` is relied on to give zeros in masked-off lanes, as GPUs do but Triton does not say"
        )
        return Notice("init", self._call.name, message, sites[:1], "", "give the load other=0")


class _Marking(Variant):
    def __init__(self, chosen: list[int] | None) -> None:
        self._chosen = chosen

    def observe(self, work: Work) -> Hooks:
        return Hooks()

    def programs(self, call: Call, order: Iterator[int]) -> Iterable[int]:
        return self._chosen or order

    def language(self, call: Call, program: Program) -> Language:
        self.builder = MarkingBuilder(call.builder(Builder, program))
        return MarkingLanguage(self.builder, call.backend.get_module_map())  # type: ignore[arg-type]
