"""The example kernels on the emulator and in Triton's interpreter, on one thread, with results verified.

Run it with `make benchmark`.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from benchmarks.cases import CASES

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def _measure(name: str, repeats: int, **environment: str) -> dict[str, Any]:
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.measure", name, str(repeats)]
    variables = os.environ | _ONE_THREAD | {"TRITON_INTERPRET": "0"} | environment
    return json.loads(subprocess.check_output(command, env=variables, cwd=Path(__file__).parents[1]))


def compare(name: str, repeats: int) -> dict[str, Any]:
    """Each figure comes from a new process."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"EMU_CACHE_DIR": f"{folder}/emu", "TRITON_CACHE_DIR": f"{folder}/triton"}
        cold = _measure(name, 0, **caches)
        cached = _measure(name, 3 * repeats, **caches)
    interpreter = _measure(name, repeats, TRITON_INTERPRET="1")
    return {
        "emulator": cached | {"first_with_empty_caches": cold["first"], "right": cold["right"] and cached["right"]},
        "interpreter": interpreter,
        "speedup": interpreter["warm"] / cached["warm"],
    }


def _show(results: dict[str, Any]) -> None:
    warm = Table("Kernel", "Size", "Emulator", "Interpreter", "Speed-up", "Verified", title="Warm launch (median)")
    first = Table("Kernel", "Emulator, caches empty", "Emulator, caches warm", "Interpreter", title="First launch")
    for name, result in results.items():
        ours, theirs = result["emulator"], result["interpreter"]
        verified = {(True, True): "both", (True, False): "emulator only"}.get((ours["right"], theirs["right"]), "WRONG")
        times = (f"{1000 * side['warm']:.1f} ms" for side in (ours, theirs))
        warm.add_row(name, CASES[name].size, *times, f"{result['speedup']:.0f}x", verified)
        first.add_row(
            name, *(f"{time:.2f} s" for time in (ours["first_with_empty_caches"], ours["first"], theirs["first"]))
        )
    speedups = [result["speedup"] for result in results.values()]
    summary = f"Geometric mean {statistics.geometric_mean(speedups):.0f}x, lowest {min(speedups):.0f}x"
    Console(width=100).print(warm, summary, first)


@click.command(help=__doc__)
@click.option(
    "--repeats", type=click.IntRange(1), default=3, help="Warm launches; the emulator gets three times as many."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
def main(names: tuple[str, ...], repeats: int, as_json: bool) -> None:
    results = {name: compare(name, repeats) for name in names or CASES}
    if as_json:
        click.echo(json.dumps(results, indent=2))
    else:
        _show(results)
    sys.exit(not all(result["emulator"]["right"] for result in results.values()))


if __name__ == "__main__":
    main()
