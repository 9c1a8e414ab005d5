"""Fixed costs, and how time and memory scale. Run it with `make benchmark`."""

import statistics
import timeit
from collections.abc import Iterator

from emu.cli.tables import show_rows
from tools.benchmarks import probes
from tools.benchmarks.processes import in_new_process, python

Row = tuple[str, float, str, float, str]  # a figure, the one that it is held against, and their unit


def _new_process() -> Row:
    script = ("-m", "tools.benchmarks.one_launch")
    sides = (lambda: python("-m", "emu", "run", *script), lambda: python(*script, TRITON_INTERPRET="1"))
    ours, theirs = zip(*([timeit.timeit(side, number=1) for side in sides] for _ in range(7)), strict=True)
    return "a new process, vector add", statistics.median(ours), "the interpreter", statistics.median(theirs), "s"


def _rows() -> Iterator[Row]:
    ours, theirs = (1e6 * in_new_process(probes.empty_launch, TRITON_INTERPRET=flag) for flag in "01")
    yield "an empty launch", ours, "the interpreter", theirs, "us"
    yield _new_process()
    for name in probes.THREADED:
        one, two = in_new_process(probes.one_and_two_threads, name)
        yield f"one thread, {name}", one, "two threads", two, "s"
    for engine, count in (("isa", 20_000), ("tl", 1_000)):
        large, small = (in_new_process(probes.time_and_memory, size, 2, "", engine) for size in (10 * count, count))
        yield f"{10 * count:,} programs, {engine} engine: time", large[0], f"{count:,}", small[0], "s"
        yield f"{10 * count:,} programs, {engine} engine: memory", large[1], f"{count:,}", small[1], "MiB"
    base, longer, wider = (
        in_new_process(probes.time_and_memory, programs, repeats, "all")[1]
        for programs, repeats in ((1000, 2), (1000, 20), (10_000, 2))
    )
    yield "checked, ten times the instructions: memory", longer, "4 MB, twice over", base, "MiB"
    yield "checked, ten times the bytes: memory", wider, "4 MB, twice over", base, "MiB"
    yield "10,000 launches: memory", in_new_process(probes.growth_over_launches, 10_000), "", 0, "MiB"


def _shown(name: str, figure: float, other_name: str, other: float, unit: str) -> dict[str, str]:
    against = f"{other_name}: {other:.3g} {unit}" if other_name else ""
    ratio = f"{figure / other:.2f}" if other and (unit != "MiB" or other >= 1) else ""
    return {"measure": name, "figure": f"{figure:.3g} {unit}", "against": against, "ratio": ratio}


if __name__ == "__main__":
    show_rows([_shown(*row) for row in _rows()], as_json=False)
