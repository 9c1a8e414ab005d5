"""Compares what a launch left in memory on two sides."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from triton.errors import TritonError

from emu.errors import EmuError, KernelFault
from emu.fp_formats.arrays import Array
from emu.golden.capture.launches import CapturedLaunch, Memory, View
from emu.golden.compare.sides import run_on, side_name, side_of
from emu.golden.compare.tolerance import Tolerance, measure_noise
from emu.isa.interface import SourceLine
from emu.machine.memory.global_memory import Watch
from emu.machine.observers.observer import Hooks
from emu.native.lanes import bits
from emu.runtime.active import Reporter
from emu.runtime.options import Options

_NARROW_PRODUCT = re.compile(r"f8f6f4|_[bf][fp]8_[bf][fp]8|wgmma\S*\.e[45]m|tl\.dot_(scaled|fp8)")


class Verdict(StrEnum):
    EQUAL = "bit-equal"
    ROUNDING = "within rounding"
    WRONG = "wrong"
    FAILED = "not compared"


class Result(NamedTuple):
    name: str
    memory: Memory
    side: Options | None  # that can run the launch again


@dataclass(frozen=True)
class Difference:
    view: View
    values: tuple[Array, Array]
    differs: Array
    is_wrong: Array

    @property
    def shown(self) -> Array:
        """The indices of the elements that matter most, in order."""
        return np.argwhere(self.is_wrong if self.is_wrong.any() else self.differs)


@dataclass
class Comparison:
    launch: CapturedLaunch
    verdict: Verdict
    results: tuple[Result, ...] = ()
    differences: list[Difference] = field(default_factory=list)  # the wrong ones first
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
    return compare(launch, own, Result(name, outcome.memory, side), " ".join(outcome.figures.counts))


def _has_short_products(launch: CapturedLaunch, results: Iterable[Result], operations: str) -> bool:
    """Whether FP8 or narrower numbers are multiplied, and a side's matrix unit keeps only 13 bits of their products."""
    names = {launch.kernel.origin.target, *(result.side.target.name for result in results if result.side)}
    return bool(_NARROW_PRODUCT.search(operations + launch.kernel.assembly)) and any(
        name.startswith("sm") or name == "gfx950" for name in names
    )


def compare(launch: CapturedLaunch, first: Result, second: Result, operations: str = "") -> Comparison:
    """`operations` names those that the second side ran."""
    results = first, second
    differing = [
        address for address in launch.before if not np.array_equal(first.memory[address], second.memory[address])
    ]
    if not differing:
        return Comparison(launch, Verdict.EQUAL, results)
    has_short_products = _has_short_products(launch, results, operations)
    with np.errstate(all="ignore"):
        tolerances = [
            Tolerance(view, changed, first.memory, second.memory, has_short_products)
            for address in differing
            for view, changed in _changed_elements(launch, address, first.memory, second.memory)
        ]
        # The assembly runs far faster, and often explains everything.
        sides = sorted(enumerate(results), key=lambda item: bool(item[1].side and item[1].side.engine == "tl"))
        reruns = {place: partial(_rerun, result.side, launch) for place, result in sides if result.side}
        measure_noise(tolerances, launch.before, launch.views, dict(reruns))
    differences = [_difference(tolerance, first.memory, second.memory) for tolerance in tolerances]
    differences = sorted((item for item in differences if item.differs.any()), key=lambda item: not item.is_wrong.any())
    return Comparison(
        launch, Verdict.WRONG if differences[0].is_wrong.any() else Verdict.ROUNDING, results, differences
    )


def _rerun(side: Options, launch: CapturedLaunch, memory: Memory) -> Memory:
    return run_on(side, launch, memory).memory


def _changed_elements(
    launch: CapturedLaunch, storage: int, first: Memory, second: Memory
) -> Iterator[tuple[View, Array]]:
    """Each byte that either side changed counts once: for an argument that shows it, or else for its storage."""
    before = launch.before[storage]
    unclaimed = {storage: ((first[storage] != before) | (second[storage] != before)).view(np.uint8)}
    views = [view for view in launch.views if view.storage == storage]
    size = views[0].dtype.itemsize
    rest = f"the storage of {views[0].name}"
    views.append(
        View(
            rest,
            views[0].type,
            storage,
            views[0].offset % size,
            ((len(before) - views[0].offset % size) // size,),
            (size,),
        )
    )
    for view in (*views, View(rest, "u8", storage, 0, before.shape, (1,))):
        marks = bits(view.of(unclaimed))
        changed = np.asarray(marks != 0)
        if changed.any():
            marks[...] = 0
            yield view, changed


def _difference(tolerance: Tolerance, first: Memory, second: Memory) -> Difference:
    view, changed = tolerance.view, tolerance.changed
    is_wrong = np.zeros(changed.shape, bool)
    is_wrong[changed] = tolerance.pending
    values = view.of(first), view.of(second)
    return Difference(view, values, np.asarray(changed & (bits(values[0]) != bits(values[1]))), is_wrong)
