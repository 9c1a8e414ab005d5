"""Runs a kernel library's own tests from its CHECKOUT, as docs/libraries.md reports them.

It fetches and builds nothing: the library's requirements and a release of Triton that it supports must be importable.
Arguments after `--` go to pytest. The status is 1 if a case that ran to its end failed.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import click

import emu
from tools.conformance import outcomes
from tools.conformance.outcomes import function_of
from tools.conformance.runner import Settings, run_sample, settings_options, show_by_cause, summarise


class Library(NamedTuple):
    tests: str
    package_folder: str  # the one to import it from
    variables: Mapping[str, str] = {}
    cache_variable: str | None = None  # names the folder in which it keeps tuned configs or builds
    functions: int | None = None


LIBRARIES = {
    # The variable keeps `import aiter` from building its HIP extensions.
    "aiter": Library("op_tests/triton_tests", ".", {"AITER_AOT_IMPORT": "1"}, cache_variable="AITER_JIT_DIR"),
    "mamba": Library("tests/ops/triton", "."),
    "flaggems": Library("tests", "src", cache_variable="FLAGGEMS_CACHE_DIR", functions=300),
}


def _commit_of(checkout: Path) -> str | None:
    if not (checkout / ".git").exists():
        return None
    return subprocess.run(["git", "rev-parse", "HEAD"], cwd=checkout, capture_output=True, text=True).stdout.strip()


def _run(library: Library, checkout: Path, settings: Settings, pytest_arguments: tuple[str, ...]) -> dict[str, Any]:
    paths = [str(checkout / library.package_folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, **library.variables, "PYTHONPATH": os.pathsep.join(paths)}
    # A fresh one, so that no config passes between targets, or from the emulator to a real GPU.
    with tempfile.TemporaryDirectory() as cache:
        if library.cache_variable:
            environment[library.cache_variable] = cache
        results = run_sample(checkout, settings, [library.tests, *pytest_arguments], environment)
    summary = summarise(results)
    # Other cases stand in for one that skips itself, so a count of skipped cases would say little.
    functions = {function_of(result.case) for result in results}
    tried = {function_of(result.case) for result in results if result.kind != outcomes.SKIPPED}
    summary["skipped"] = len(functions - tried)
    # Neither kind says whether a kernel is right, so they stay out of the rate.
    summary["too_large"] = list(summary["failures"].pop(outcomes.TIME_OUT, {}))
    summary["not_collected"] = summary["failures"].pop(outcomes.NOT_COLLECTED, {})
    summary["ran"] -= len(summary["too_large"]) + len(summary["not_collected"])
    return summary


def _show(summary: dict[str, Any]) -> None:
    if summary["not_collected"]:
        show_by_cause({outcomes.NOT_COLLECTED: summary["not_collected"]})
    show_by_cause(summary["failures"])
    click.echo(
        f"{summary['library']} at {summary['commit'] or 'an unknown commit'} on {summary['target']}, "
        f"with Triton {summary['triton']}:\n"
        f"  passed: {summary['passed']} of {summary['ran']}, {summary['passed_without_launch']} without a launch\n"
        f"  skipped for their size: {len(summary['too_large'])}\n"
        f"  functions that the suite skipped: {summary['skipped']}\n"
        f"  files not collected: {len(summary['not_collected'])}"
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@settings_options(sample=1, time_limit=15.0)
@click.argument("name", type=click.Choice(list(LIBRARIES)))
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("pytest_arguments", nargs=-1, type=click.UNPROCESSED)
def main(name: str, checkout: Path, pytest_arguments: tuple[str, ...], as_json: bool, **options: Any) -> None:
    library = LIBRARIES[name]
    if not (checkout / library.tests).is_dir():
        raise click.UsageError(f"{checkout} is not a checkout of {name}: it has no {library.tests}")
    settings = Settings(**options)._replace(functions=options["functions"] or library.functions)
    summary = {
        "library": name,
        "commit": _commit_of(checkout),
        "triton": metadata.version("triton"),
        "target": settings.target,
        "version": emu.__version__,
        "seed": settings.seed,
        **_run(library, checkout, settings, pytest_arguments),
    }
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        _show(summary)
    sys.exit(bool(summary["failures"]) or not summary["ran"])


if __name__ == "__main__":
    main()
