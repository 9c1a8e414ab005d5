"""A suite of small tests, on the emulator and in Triton's interpreter.

The tests are a sample of those that Triton marks `interpreter` in FOLDER, which is python/test/unit/language in a
checkout of Triton. Without a folder they are the project's own. Only those that pass on every side count.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from pytest import ExitCode

from emu import clock
from emu.cli.tables import show_rows
from tools.benchmarks.processes import python
from tools.benchmarks.suite_timer import WHOLE

Times = dict[str, Any]  # of one run, as `suite_timer` writes them

INTERPRETER = "the interpreter"
COLD, WARM, TL_COLD, TL_WARM = "caches empty", "caches warm", "tl engine, caches empty", "tl engine, caches warm"


def _pytest_arguments(folder: Path | None) -> list[str]:
    if folder is None:
        return [str(Path(__file__).with_name("small_tests.py"))]
    files = [str(path) for path in sorted(folder.glob("test_*.py")) if "mark.interpreter" in path.read_text()]
    if not files:
        raise click.UsageError(f"no test in {folder} is marked `interpreter`")
    # The fixture `device` is in python/conftest.py.
    return [*files, f"--rootdir={folder}", f"--confcutdir={folder.anchor}"]


def _run(arguments: list[str], output: Path, **environment: str) -> Times:
    command = ["-m", "pytest", "-q", "-m", "interpreter", "-c", "/dev/null", "-p", "no:cacheprovider", "--tb=line"]
    command += ["-p", "tools.benchmarks.suite_timer", f"--times={output}", "--continue-on-collection-errors"]
    output.unlink(missing_ok=True)
    try:
        python(*command, *arguments, **environment)
    except subprocess.CalledProcessError as ended:
        # A case that fails is only left out, like a file that cannot be imported, and a draw runs no case.
        if ended.returncode not in (ExitCode.TESTS_FAILED, ExitCode.NO_TESTS_COLLECTED) or not output.exists():
            raise click.ClickException(f"pytest could not run the tests:\n{ended.output.decode()}") from None
    return json.loads(output.read_text())


def measure(folder: Path | None, target: str, count: int, seed: int, cpu_time: bool) -> dict[str, Times]:
    with tempfile.TemporaryDirectory() as scratch:
        output, sample = Path(scratch, "times.json"), Path(scratch, "sample.json")
        tests = _pytest_arguments(folder) + ["--cpu-time"] * cpu_time
        on_cpu = ["--device=cpu"] if folder else []
        # The interpreter skips many cases, such as those in bf16.
        draw = [f"--draw={2 * count}", f"--draw-seed={seed}"]
        drawn = _run([*tests, *on_cpu, *draw], output, TRITON_INTERPRET="1")["sample"]
        sample.write_text(json.dumps(drawn))
        tests.append(f"--sample={sample}")
        runs = {INTERPRETER: _run([*tests, *on_cpu], output, TRITON_INTERPRET="1")}
        sample.write_text(json.dumps([case for case in drawn if case in runs[INTERPRETER]["passed"]][:count]))
        for engine, sides in (("isa", (COLD, WARM)), ("tl", (TL_COLD, TL_WARM))):
            caches = {name: f"{scratch}/{engine}/{name}" for name in ("EMU_CACHE_DIR", "TRITON_CACHE_DIR")}
            for side in sides:
                runs[side] = _run([*tests, f"--emu={target}", f"--emu-engine={engine}"], output, **caches)
        return runs


def totals_of(runs: dict[str, Times]) -> tuple[int, dict[str, dict[str, float]]]:
    """The number of cases that passed on every side, and each side's seconds for them, by account."""
    common = set.intersection(*(set(run["passed"]) for run in runs.values()))
    if not common:
        raise click.ClickException("no case passed on every side")
    accounts = (WHOLE, *clock.seconds)
    return len(common), {
        side: {account: sum(run["passed"][case][account] for case in common) for account in accounts}
        for side, run in runs.items()
    }


def _seconds(runs: dict[str, Times], totals: dict[str, dict[str, float]]) -> Iterator[dict[str, str]]:
    for side, spent in totals.items():
        rest = spent[WHOLE] - sum(spent[account] for account in clock.seconds)
        figures = spent | {"the rest": rest, "start-up, apart": runs[side]["start-up"]}
        yield {"seconds": side, "passed": str(len(runs[side]["passed"]))} | {
            name: f"{seconds:.2f}" for name, seconds in figures.items()
        }


def _ratios(totals: dict[str, dict[str, float]]) -> Iterator[dict[str, str]]:
    def row(name: str, ratio: float, target: str = "") -> dict[str, str]:
        return {"measure": name, "ratio": f"{ratio:.2f}", "target": target}

    cold = totals[COLD]
    yield row(f"{COLD}: the emulator against Triton's compiler", cold[clock.EMULATOR] / cold[clock.COMPILER], "< 0.3")
    for side, target in ((COLD, ""), (WARM, "<= 0.55"), (TL_COLD, ""), (TL_WARM, "<= 0.7")):
        yield row(f"{side}: against {INTERPRETER}", totals[side][WHOLE] / totals[INTERPRETER][WHOLE], target)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "--folder",
    envvar="TRITON_TESTS",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="FOLDER",
)
@click.option("--target", default="gfx942")
@click.option("--count", default=150, type=click.IntRange(1), help="Cases in the sample.")
@click.option("--seed", default=0, help="It chooses the sample.")
@click.option("--cpu-time", is_flag=True, help="Count the processor's time instead of elapsed time, on a busy machine.")
def main(**options: Any) -> None:
    runs = measure(**options)
    count, totals = totals_of(runs)
    click.echo(f"{count} cases of {options['folder'] or 'the project'} passed on every side, on {options['target']}")
    show_rows(list(_seconds(runs, totals)), as_json=False)
    show_rows(list(_ratios(totals)), as_json=False)


if __name__ == "__main__":
    main()
