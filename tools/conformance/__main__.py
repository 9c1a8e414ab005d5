"""Runs a seeded sample of the tests in FOLDER on the emulator, and sorts the failures by cause.

Arguments after `--` go to pytest, which runs inside FOLDER: paths, -k, --ignore.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click

import emu


def run_sample(folder: Path, options: list[str]) -> dict[str, dict[str, str]]:
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = Path(scratch, "outcomes.json")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN", "-W", "ignore", "-p", "no:cacheprovider"]
        command += [
            "-p",
            "tools.conformance.plugin",
            "--continue-on-collection-errors",
            f"--outcomes={outcomes}",
            *options,
        ]
        done = subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, stdout=sys.stderr
        )
        if done.returncode not in (0, 1) or not outcomes.exists():
            raise click.UsageError(f"pytest could not run the sample (status {done.returncode})")
        return json.loads(outcomes.read_text())


def summarise(results: dict[str, dict[str, str]]) -> dict[str, Any]:
    counts = Counter(result["outcome"] for result in results.values())
    failures: dict[str, dict[str, str]] = {}
    for case, result in sorted(results.items()):
        if result["outcome"] not in ("passed", "skipped"):
            failures.setdefault(result["outcome"], {})[case] = result["message"]
    ran = len(results) - counts["skipped"]
    return {"ran": ran, "passed": counts["passed"], "skipped": counts["skipped"], "failures": failures}


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--target", default="gfx942")
@click.option("--sample", default=2, type=click.IntRange(1), help="Cases of each test function.")
@click.option("--seed", default=0)
@click.option("--time-limit", default=60.0, help="Seconds for one case.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="Worker processes. One that crashes is replaced.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("pytest_arguments", nargs=-1, type=click.UNPROCESSED)
def main(
    folder: Path,
    pytest_arguments: tuple[str, ...],
    target: str,
    sample: int,
    seed: int,
    time_limit: float,
    jobs: int,
    as_json: bool,
) -> None:
    options = [f"--emu={target}", f"--sample-size={sample}", f"--sample-seed={seed}", f"--time-limit={time_limit}"]
    summary = summarise(run_sample(folder, [*options, f"-n{jobs}", "--max-worker-restart=1000", *pytest_arguments]))
    if as_json:
        click.echo(json.dumps({"target": target, "version": emu.__version__, "seed": seed} | summary, indent=2))
    else:
        for cause, cases in summary["failures"].items():
            click.echo(f"{cause}: {len(cases)}")
            click.echo("".join(f"  {case}\n      {message}\n" for case, message in cases.items()), nl=False)
        click.echo(f"{target}: {summary['passed']} of {summary['ran']} passed; {summary['skipped']} more were skipped")
    sys.exit(bool(summary["failures"]))


if __name__ == "__main__":
    main()
