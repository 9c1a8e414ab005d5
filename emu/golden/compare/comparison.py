"""Compares what a launch left in memory on two sides."""

from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from triton.errors import TritonError

from emu.checks.tolerance.differences import Difference, Grade, find_differences
from emu.checks.tolerance.views import Memory
from emu.errors import EmuError, KernelFault
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.bounding import bounds_of
from emu.golden.compare.sides import run_on, side_name, side_of
from emu.isa.interface import SourceLine
from emu.machine.memory.global_memory import Watch
from emu.machine.observers.observer import Hooks
from emu.runtime.active import Reporter
from emu.runtime.options import Options


class Verdict(StrEnum):
    EQUAL = "bit-equal"
    ROUNDING = "within rounding"
    UNVERIFIED = "unverified"
    WRONG = "wrong"
    FAILED = "not compared"


_VERDICTS = {
    Grade.EQUAL: Verdict.EQUAL,
    Grade.ROUNDING: Verdict.ROUNDING,
    Grade.CLOSE: Verdict.UNVERIFIED,
    Grade.FAR: Verdict.FAILED,
    Grade.WRONG: Verdict.WRONG,
}


class Result(NamedTuple):
    name: str
    memory: Memory
    side: Options | None  # that can run the launch again


@dataclass
class Comparison:
    launch: CapturedLaunch
    verdict: Verdict
    results: tuple[Result, ...] = ()
    differences: list[Difference] = field(default_factory=list)  # the worst first
    remark: str = ""

    def writers(self) -> dict[str, tuple[SourceLine, ...] | None]:
        """For each side that can tell, the store behind the first element shown; None if there was none."""
        view, index = self.differences[0].view, self.differences[0].shown[0]
        found = {}
        for result in self.results:
            if result.side:
                watch = Watch(view.storage + view.offset + int(np.dot(index, view.strides)))
                with suppress(EmuError):
                    run_on(result.side, self.launch, observers=[Hooks(watch=watch)])
                    found[result.name] = watch.writer
        return found


def compare_on(side: Options, launch: CapturedLaunch, own_name: str, reporter: Reporter | None = None) -> Comparison:
    """What the launch gave where it was captured, against what `side` gives from the same memory."""
    name = side_name(side)
    try:
        outcome = run_on(side, launch, reporter=reporter)
    except KernelFault as fault:
        return Comparison(launch, Verdict.WRONG, remark=f"only {name} faults: {fault}")
    except (EmuError, TritonError, RuntimeError) as error:
        return Comparison(launch, Verdict.FAILED, remark=f"{name} cannot run it: {type(error).__name__}: {error}")
    own = Result(own_name, launch.after, side_of(launch.kernel.origin, budget=side.budget, threads=side.threads))
    return compare(launch, own, Result(name, outcome.memory, side))


def compare(launch: CapturedLaunch, first: Result, second: Result) -> Comparison:
    derive = partial(bounds_of, launch, first.side, second.side)
    differences = find_differences(launch.views, launch.before, first.memory, second.memory, derive)
    verdict = _VERDICTS[differences[0].grade if differences else Grade.EQUAL]
    return Comparison(launch, verdict, (first, second), differences)
