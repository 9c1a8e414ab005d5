"""Compares the two engines on the random kernels of seeds FIRST to LAST, on six targets in turn."""

import faulthandler
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from tools.fuzz.compare import TARGETS, Outcome, compare_engines

_SECONDS_PER_KERNEL = 120


def _outcomes(seeds: range, folder: Path) -> Iterator[tuple[int, Outcome]]:
    """From a child process, which the compiler may crash or hang."""
    while seeds:
        command = [sys.executable, "-m", "tools.fuzz", "--child", "--keep", str(folder), str(seeds[0]), str(seeds[-1])]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
            for line in child.stdout:
                yield seeds[0], Outcome(*json.loads(line))
                seeds = seeds[1:]
        if seeds:
            yield seeds[0], Outcome("crashed or hung", f"exit status {child.returncode}")
            seeds = seeds[1:]


@click.command(help=__doc__)
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Leave the kernels that differ here.")
@click.option("--child", is_flag=True, hidden=True)
@click.argument("first", type=int)
@click.argument("last", type=int)
def main(first: int, last: int, keep: Path | None, child: bool) -> None:
    seeds, counts = range(first, last + 1), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if child:
            os.environ["TRITON_CACHE_DIR"] = scratch
            for seed in seeds:
                faulthandler.dump_traceback_later(_SECONDS_PER_KERNEL, exit=True)
                print(json.dumps(compare_engines(seed, folder)), flush=True)
            return
        for seed, outcome in _outcomes(seeds, folder):
            counts[outcome.verdict] += 1
            if outcome.agrees:
                (folder / f"kernel_{seed}.py").unlink()
            else:
                print(
                    f"seed {seed} on {TARGETS[seed % len(TARGETS)]}: {outcome.verdict}\n{outcome.details}\n", flush=True
                )
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    sys.exit(any(not Outcome(verdict).agrees for verdict in counts))


if __name__ == "__main__":
    main()
