"""The observer behind the `hint` check. It runs the launch on this engine first, and takes its writes back."""

from dataclasses import replace

from emu.checks.findings import Finding
from emu.machine.dispatch import Schedule
from emu.machine.observers.observer import Hooks, Observer, Work
from emu.tl_interpreter.launch import Call, rehearse
from emu.tl_interpreter.screens.screen import HintScreen


class HintCheck:
    def __init__(self, screen: HintScreen, call: Call, schedule: Schedule, progress: Observer) -> None:
        self.findings: list[Finding] = []
        self._screen, self._call, self._schedule, self._progress = screen, call, schedule, progress

    def observe(self, work: Work) -> Hooks:
        if not self._screen.verdict(self._call, self._schedule):
            found = rehearse(self._call, self._schedule, [self._progress], "hints")
            self.findings = [replace(finding, kernel=self._call.name) for finding in found]
        return Hooks()
