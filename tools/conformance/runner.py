"""Runs pytest on a sample of a suite, and sums up the outcomes."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import pytest

from tools.conformance import outcomes
from tools.conformance.outcomes import Outcome


class Settings(NamedTuple):
    target: str
    sample: int
    seed: int
    time_limit: float
    jobs: int
    functions: int | None
    log: Path | None


def settings_options(sample: int, time_limit: float) -> Callable[[Any], Any]:
    """Gives a command an option for each field of `Settings`, with these defaults, and `--json`."""
    options = [
        click.option("--target", default="gfx942"),
        click.option("--sample", default=sample, type=click.IntRange(1), help="Cases of each test function."),
        click.option("--functions", type=click.IntRange(1), help="Run only this many test functions, chosen by seed."),
        click.option("--seed", default=0, help="It is also given to --emu-seed."),
        click.option("--time-limit", default=time_limit, help="Seconds for one case."),
        click.option(
            "--jobs", default=1, type=click.IntRange(1), help="Worker processes. One that crashes is replaced."
        ),
        click.option(
            "--log",
            type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
            help="Add each outcome to this file. The cases that it already has are counted, and not run again.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text."),
    ]

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def run_sample(
    folder: Path, settings: Settings, pytest_arguments: Sequence[str], environment: Mapping[str, str] = os.environ
) -> list[Outcome]:
    paths = [str(Path(__file__).parents[2]), *filter(None, [environment.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as scratch:
        log = settings.log or Path(scratch, "outcomes.jsonl")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rN", "-W", "ignore"]
        command += ["-p", "no:cacheprovider", "-p", "tools.conformance.plugin", f"--outcomes={log}"]
        command += [f"--emu={settings.target}", f"--emu-sample={settings.sample}", f"--emu-seed={settings.seed}"]
        command += [f"--emu-time-limit={settings.time_limit}", f"--function-count={settings.functions or 0}"]
        command += ["--continue-on-collection-errors", f"-n{settings.jobs}", "--max-worker-restart=1000"]
        done = subprocess.run(
            [*command, *pytest_arguments],
            cwd=folder,
            env={**environment, "PYTHONPATH": os.pathsep.join(paths)},
            stdout=sys.stderr,
        )
        # No test is left to run if the log had them all.
        expected = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        if done.returncode not in expected or not log.exists():
            raise click.UsageError(f"pytest could not run the sample (status {done.returncode})")
        return sorted(outcomes.read(log).values())


def summarise(results: Sequence[Outcome]) -> dict[str, Any]:
    counts = Counter(result.kind for result in results)
    failures: dict[str, dict[str, str]] = {}
    for result in results:
        if result.kind not in outcomes.NOT_FAILURES:
            failures.setdefault(result.kind, {})[result.case] = result.message
    return {
        "ran": len(results) - counts[outcomes.SKIPPED],
        "passed": counts[outcomes.PASSED] + counts[outcomes.PASSED_WITHOUT_LAUNCH],
        "passed_without_launch": counts[outcomes.PASSED_WITHOUT_LAUNCH],
        "skipped": counts[outcomes.SKIPPED],
        "failures": failures,
    }


def show_by_cause(failures: Mapping[str, Mapping[str, str]]) -> None:
    for cause, cases in failures.items():
        click.echo(f"{cause}: {len(cases)}")
        click.echo("".join(f"  {case}\n      {message}\n" for case, message in cases.items()), nl=False)
