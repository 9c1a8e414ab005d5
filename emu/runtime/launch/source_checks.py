"""The checks that need a kernel's Python, since its assembly no longer shows hints or what a load leaves out."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from emu.checks.check import SourceCheck
from emu.notices import notify_once
from emu.runtime.launch import gluon_hints
from emu.targets import Target
from emu.tl_interpreter.dependencies import user_functions
from emu.tl_interpreter.hint_check import HintCheck
from emu.tl_interpreter.hints import MENTION
from emu.tl_interpreter.launch import Call
from emu.tl_interpreter.masked_lanes.check import MaskedLaneCheck, Selection, has_load_without_other
from emu.tl_interpreter.screens.screen import HintScreen


class SourceChecks:
    """Of one compiled kernel."""

    def __init__(self, name: str, source: Any, options: dict[str, Any], target: Target) -> None:
        self._name, self._source, self._options, self._target = name, source, options, target
        self._hint_screen = HintScreen()

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self._source.fn)

    @cached_property
    def _functions(self) -> list[Any]:
        return user_functions([getattr(self._source, "fn", None), *getattr(self._source, "constants", {}).values()])

    @cached_property
    def _has_hints(self) -> bool:
        return any(MENTION.search(function.src) for function in self._functions)

    @cached_property
    def _has_load_without_other(self) -> bool:
        return any(map(has_load_without_other, self._functions))

    @cached_property
    def _with_hints_asserted(self) -> Any:
        return gluon_hints.compile_with_assertions(self._source, self._target, self._options)

    def of_launch(
        self, names: frozenset[str], grid: Any, arguments: tuple[Any, ...], call: Callable[[], Call], obstacle: str
    ) -> list[SourceCheck]:
        """`obstacle` says why the tl engine cannot run the kernel, if it cannot."""
        checks: list[SourceCheck] = []
        wanted: dict[str, Any] = {}
        if "hint" in names and self._has_hints:
            if self._source.fn.is_gluon():
                checks.append(lambda *_: gluon_hints.Check(lambda: self._with_hints_asserted, grid, arguments))
            else:
                wanted["hints"] = partial(HintCheck, self._hint_screen)
        if "init" in names and self._has_load_without_other:
            wanted["masked loads"] = partial(MaskedLaneCheck, self._selection)
        for checked, check in wanted.items():
            if obstacle:
                notify_once(f"the {checked} of kernel {self._name} are not checked: it {obstacle}")
            else:
                checks.append(partial(check, call()))
        return checks
