"""Runs one random kernel on both engines."""

import runpy
from pathlib import Path
from typing import NamedTuple

import numpy as np

import emu
from emu.checks.tolerance.differences import Difference
from emu.golden.capture.interception import capturing
from emu.golden.compare.comparison import Verdict, compare_on
from emu.golden.compare.report import Report
from emu.golden.compare.sides import parse_side
from tools.fuzz.generator import RandomKernel

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")


class Outcome(NamedTuple):
    verdict: str
    details: str = ""

    @property
    def agrees(self) -> bool:
        return self.verdict in (Verdict.EQUAL, Verdict.ROUNDING)


def _differs_beyond_nans(difference: Difference) -> bool:
    a, b = difference.values
    with np.errstate(invalid="ignore"):
        return bool((difference.differs & ((a == a) | (b == b))).any())


def compare_engines(seed: int, folder: Path) -> Outcome:
    """The seed also picks the target. The kernel is left in `folder`."""
    kernel, target, path = RandomKernel(seed), TARGETS[seed % len(TARGETS)], folder / f"kernel_{seed}.py"
    path.write_text(kernel.source)
    function, launches = runpy.run_path(str(path))["kernel"], []
    with emu.device(target, threads=1):
        try:
            with capturing(launches.append):
                function[kernel.grid](*kernel.arguments.values(), **kernel.options)
        except Exception as error:
            return Outcome("failed on isa" if isinstance(error, emu.EmuError) else "not compiled", repr(error))
        comparison = compare_on(parse_side(f"{target}:tl"), launches[0], target)
        inexact = [
            item
            for item in comparison.differences
            if item.view.name in kernel.exact_outputs and _differs_beyond_nans(item)
        ]
        if inexact:
            comparison.verdict, comparison.differences = Verdict.WRONG, inexact
        if comparison.verdict in (Verdict.EQUAL, Verdict.ROUNDING):
            return Outcome(comparison.verdict)
        report = Report((target, f"{target}:tl"))
        report.add(comparison)
        return Outcome(comparison.verdict, str(report))
