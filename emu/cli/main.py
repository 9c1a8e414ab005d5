"""The commands and their options. Each imports what it needs only when it runs."""

import sys
from pathlib import Path
from typing import Any

import click

from emu import __version__
from emu.errors import UsageError
from emu.runtime.options import DEFAULT_BUDGET, DEFAULT_TARGET


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="triton-emu %(version)s")
def main() -> None:
    """Run Triton and Gluon kernels on a CPU, as AMD GPUs would."""


@main.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--target", default=DEFAULT_TARGET, metavar="NAME", help="The GPU to emulate; see `emu targets`.")
@click.option("--engine", default="isa", metavar="NAME", help="isa executes the assembly that Triton compiles.")
@click.option("--check", metavar="NAMES", help="Extra checks. This version has none; bounds are always checked.")
@click.option("--seed", default=0, metavar="N", help="Any other value than 0 shuffles workgroups and waves.")
@click.option("--threads", type=int, metavar="N", help="Host threads for a launch.  [default: all cores]")
@click.option("--autotune", default="first", metavar="POLICY", help="first takes the first config that fits.")
@click.option("--budget", default=DEFAULT_BUDGET, metavar="N", help="Instructions that one program may run.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write what ran to FILE as JSON.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module, as in `python -m`.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(script: str, arguments: tuple[str, ...], is_module: bool, report: Path | None, **options: Any) -> None:
    """Run a Python script, unchanged, with an emulated GPU as its `cuda` device.

    The exit status is the script's own, 1 after a fault, or 2 for a wrong call.
    """
    from emu.cli.run import run_script

    try:
        sys.exit(run_script(script, list(arguments), is_module, report, options))
    except UsageError as error:
        raise click.UsageError(str(error)) from None


@main.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def targets(as_json: bool) -> None:
    """List the GPUs, and which of them run kernels."""
    from emu.cli.targets import show_targets

    show_targets(as_json)
