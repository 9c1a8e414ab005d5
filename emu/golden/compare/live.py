"""Compares two sides launch by launch, while a program runs on one of them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from emu import clock
from emu.errors import UsageError
from emu.golden.capture.interception import capturing, require_gpu
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.comparison import Comparison, compare_on
from emu.golden.compare.lost_stores import with_stores_compared
from emu.golden.compare.report import Report
from emu.golden.compare.sides import GPU, parse_side, side_name
from emu.runtime.active import Reporter
from emu.runtime.device import activated


def _swapped(comparison: Comparison) -> Comparison:
    differences = [item.swapped() for item in comparison.differences]
    return replace(comparison, results=comparison.results[::-1], differences=differences)


@contextmanager
def comparing(
    a: str, b: str, exact: bool = False, reporter: Reporter | None = None, **options: Any
) -> Iterator[Report]:
    """The program sees the GPU if a side is one, and else side `a`."""
    sides = [None if text.lower() == GPU else parse_side(text, **options) for text in (a, b)]
    first, second = (side_name(side) if side else GPU for side in sides)
    own, other = sides if sides[1] else sides[::-1]
    if other is None:
        raise UsageError("at most one side can be the GPU")
    report = Report((first, second), exact)

    def on_launch(launch: CapturedLaunch) -> None:
        own_name = side_name(own) if own else GPU
        comparison = with_stores_compared(compare_on(other, launch, own_name, reporter), own_name, other)
        report.add(comparison if sides[1] else _swapped(comparison))
        if report.failed:
            # The caller hears of it only at the end of the block.
            stack.enter_context(clock.unstoppable())

    with ExitStack() as stack:
        if own:
            stack.enter_context(activated(replace(own, for_real_gpu=True), reporter))
        else:
            require_gpu()
        stack.enter_context(capturing(on_launch))
        yield report
