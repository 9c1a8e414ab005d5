"""Runs a sample of the tests in FOLDER on the emulator, and sorts the failures by cause.

Arguments after `--` go to pytest, which runs inside FOLDER: paths, -k, --ignore.
"""

import json
import sys
from pathlib import Path
from typing import Any

import click

import emu
from tools.conformance.runner import Settings, run_sample, settings_options, show_by_cause, summarise


@click.command(help=__doc__, context_settings={"show_default": True})
@settings_options(sample=2, time_limit=60.0)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("pytest_arguments", nargs=-1, type=click.UNPROCESSED)
def main(folder: Path, pytest_arguments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    settings = Settings(**options)
    summary = summarise(run_sample(folder, settings, pytest_arguments))
    if as_json:
        heading = {"target": settings.target, "version": emu.__version__, "seed": settings.seed}
        click.echo(json.dumps(heading | summary, indent=2))
    else:
        show_by_cause(summary["failures"])
        counts = f"{summary['passed']} of {summary['ran']} passed; {summary['skipped']} more were skipped"
        click.echo(f"{settings.target}: {counts}")
    sys.exit(bool(summary["failures"]))


if __name__ == "__main__":
    main()
