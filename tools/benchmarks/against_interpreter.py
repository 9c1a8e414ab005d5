"""The example kernels on the emulator and in Triton's interpreter, on one thread, with results verified.

Run it with `make benchmark`.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from tools.benchmarks import measure
from tools.benchmarks.cases import CASES
from tools.benchmarks.processes import in_new_process

_TARGETS = ("gfx942", "gfx950", "gfx1201", "gfx1250")


def _measure(name: str, repeats: int, target: str, **environment: str) -> dict[str, Any]:
    return in_new_process(measure.time_case, name, repeats, target, **environment)


def _on_emulator(name: str, repeats: int, target: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {"EMU_CACHE_DIR": f"{folder}/emu", "TRITON_CACHE_DIR": f"{folder}/triton"}
        cold = _measure(name, 0, target, **caches)
        cached = _measure(name, repeats, target, **caches)
    return cached | {"first_with_empty_caches": cold["first"], "right": cold["right"] and cached["right"]}


def compare(name: str, repeats: int, targets: Sequence[str]) -> dict[str, Any]:
    """Each figure comes from a new process."""
    interpreter = _measure(name, repeats, "", TRITON_INTERPRET="1")
    emulator = {target: _on_emulator(name, 3 * repeats, target) for target in targets}
    speedups = {target: interpreter["warm"] / figures["warm"] for target, figures in emulator.items()}
    checked = in_new_process(measure.cost_of_checks, name, 3 * repeats, targets[0])
    return {"emulator": emulator, "interpreter": interpreter, "speedup": speedups, "cost_of_checks": checked}


def _warm_time(figures: dict[str, Any]) -> str:
    return f"{1000 * figures['warm']:.1f} ms" + ("" if figures["right"] else " (WRONG)")


def _show(results: dict[str, Any], targets: Sequence[str]) -> None:
    warm = Table(
        "Kernel",
        "Size",
        "Interpreter",
        *targets,
        f"{targets[0]}, --check all",
        title="Warm launch (median), and speed-up",
    )
    first = Table("Kernel", "Caches empty", "Caches warm", "Interpreter", title=f"First launch on {targets[0]}")
    for name, result in results.items():
        ours, theirs = result["emulator"], result["interpreter"]
        cells = (f"{_warm_time(ours[target])}, {result['speedup'][target]:.0f}x" for target in targets)
        warm.add_row(name, CASES[name].size, _warm_time(theirs), *cells, f"{result['cost_of_checks']:.1f}x slower")
        times = ours[targets[0]]["first_with_empty_caches"], ours[targets[0]]["first"], theirs["first"]
        first.add_row(name, *(f"{time:.2f} s" for time in times))
    means = (statistics.geometric_mean(result["speedup"][target] for result in results.values()) for target in targets)
    warm.add_row("geometric mean", "", "", *(f"{mean:.0f}x" for mean in means))
    Console(width=180).print(warm, first)


@click.command(help=__doc__)
@click.option(
    "--repeats", type=click.IntRange(1), default=3, help="Warm launches; the emulator gets three times as many."
)
@click.option("--target", "targets", multiple=True, default=_TARGETS, show_default=True, help="May be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...], repeats: int, targets: tuple[str, ...], as_json: bool) -> None:
    results = {name: compare(name, repeats, targets) for name in names or CASES}
    if as_json:
        click.echo(json.dumps(results, indent=2))
    else:
        _show(results, targets)
    sys.exit(not all(side["right"] for result in results.values() for side in result["emulator"].values()))


if __name__ == "__main__":
    main()
