"""Fixed costs, and how time and memory scale. Run it with `make benchmark`."""

import statistics
import tempfile
import timeit
from collections.abc import Iterator

from emu.cli.tables import show_rows
from tools.benchmarks import probes
from tools.benchmarks.cases import CASES
from tools.benchmarks.processes import in_new_process, python

Row = tuple[str, float, str, float, str]  # a figure, the one that it is held against, and their unit


def _new_process() -> Row:
    script = ("-m", "tools.benchmarks.one_launch")
    sides = (lambda: python("-m", "emu", "run", *script), lambda: python(*script, TRITON_INTERPRET="1"))
    ours, theirs = zip(*([timeit.timeit(side, number=1) for side in sides] for _ in range(11)), strict=True)
    return "a new process, vector add", statistics.median(ours), "the interpreter", statistics.median(theirs), "s"


def _own_compilation() -> Row:
    seconds = {}
    for name in CASES:
        with tempfile.TemporaryDirectory() as empty:
            seconds[name] = in_new_process(probes.own_compilation, name, EMU_CACHE_DIR=empty)
    timed_import = "import time; start = time.perf_counter(); import torch; print(time.perf_counter() - start)"
    importing = min(float(python("-c", timed_import)) for _ in range(3))
    slowest = max(seconds, key=seconds.__getitem__)
    return f"own compilation, caches empty, {slowest}", seconds[slowest], "import torch", importing, "s"


def _rows() -> Iterator[Row]:
    ours, theirs = (1e6 * in_new_process(probes.empty_launch, TRITON_INTERPRET=flag) for flag in "01")
    yield "an empty launch", ours, "the interpreter", theirs, "us"
    yield _new_process()
    yield _own_compilation()
    one, two = in_new_process(probes.one_and_two_threads)
    yield "one thread, f16 GEMM of 1024^3", one, "two threads", two, "s"
    large, small = (in_new_process(probes.time_and_memory, programs, 2, "") for programs in (100_000, 10_000))
    yield "100,000 programs: time", large[0], "10,000", small[0], "s"
    yield "100,000 programs: memory", large[1], "10,000", small[1], "MiB"
    base, longer, wider = (
        in_new_process(probes.time_and_memory, programs, repeats, "all")[1]
        for programs, repeats in ((1000, 2), (1000, 20), (10_000, 2))
    )
    yield "checked, ten times the instructions: memory", longer, "4 MB, twice over", base, "MiB"
    yield "checked, ten times the bytes: memory", wider, "4 MB, twice over", base, "MiB"
    yield "10,000 launches: memory", in_new_process(probes.growth_over_launches, 10_000), "", 0, "MiB"


def _shown(name: str, figure: float, other_name: str, other: float, unit: str) -> dict[str, str]:
    against = f"{other_name}: {other:.3g} {unit}" if other_name else ""
    ratio = f"{figure / other:.2f}" if other else ""
    return {"measure": name, "figure": f"{figure:.3g} {unit}", "against": against, "ratio": ratio}


if __name__ == "__main__":
    show_rows([_shown(*row) for row in _rows()], as_json=False)
