"""The observer behind the `hint` check. It runs the launch on this engine first, and takes its writes back."""

from dataclasses import replace
from typing import Any

from emu.checks.findings import Finding
from emu.errors import KernelFault, UnsupportedError
from emu.machine.dispatch import Schedule
from emu.machine.observers.observer import Hooks, Observer, Work
from emu.notices import notify_once
from emu.tl_interpreter.launch import Call, interpret
from emu.tl_interpreter.program import NeedsAssembly


class HintCheck:
    def __init__(self, call: Call, schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self._call, self._schedule, self._progress = call, schedule, progress

    def observe(self, work: Work) -> Hooks:
        found: dict[Any, Finding] = {}
        try:
            obstacle = interpret(self._call, self._schedule, [self._progress], found).failure
        except (NeedsAssembly, UnsupportedError) as error:
            obstacle = error
        # The launch itself will report a fault.
        if obstacle and not isinstance(obstacle, KernelFault):
            notify_once(f"the hints of kernel {work.name} are not all checked: {obstacle}")
        self.findings = [replace(finding, kernel=self._call.name) for finding in found.values()]
        return Hooks()
