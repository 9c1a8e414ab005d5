"""The commands and their options. Each imports what it needs only when it runs."""

import sys
from pathlib import Path
from typing import Any

import click

from emu import __version__
from emu.errors import UsageError
from emu.runtime.options import DEFAULT_BUDGET, DEFAULT_TARGET
from emu.targets import TARGETS


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="triton-emu %(version)s")
def main() -> None:
    """Run Triton and Gluon kernels on a CPU, as AMD GPUs would."""


@main.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option("--target", default=DEFAULT_TARGET, metavar="NAME", help="The GPU to emulate; see `emu targets`.")
@click.option(
    "--engine", metavar="NAME", help="isa executes the compiled assembly; tl runs the Python.  [default: isa]"
)
@click.option("--check", metavar="NAMES", help="Extra checks. This version has none; bounds are always checked.")
@click.option("--seed", default=0, metavar="N", help="Any other value than 0 shuffles workgroups and waves.")
@click.option("--threads", type=int, metavar="N", help="Host threads for a launch.  [default: all cores]")
@click.option(
    "--autotune",
    default="first",
    metavar="POLICY",
    help="first takes the first config that fits; all compares every one.",
)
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

    sys.exit(run_script(script, list(arguments), is_module, report, options))


@main.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def targets(as_json: bool) -> None:
    """List the GPUs, and how many instructions each has of each fidelity."""
    from emu.cli.tables import show_rows
    from emu.isa.decode import coverage

    facts = ("name", "family", "product", "wave_size", "lds_bytes", "nicknames")
    show_rows(
        [{fact: getattr(target, fact) for fact in facts} | coverage(target) for target in TARGETS.values()], as_json
    )


@main.command(context_settings={"ignore_unknown_options": True})
@click.option("--saturate", is_flag=True, help="With a value: overflow gives the largest finite value.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.argument("words", metavar="[FORMAT]... [X]", nargs=-1)
def formats(words: tuple[str, ...], saturate: bool, as_json: bool) -> None:
    """List the number formats, every code of a FORMAT, or how the value X rounds in each format.

    X is a decimal such as -0.3, a hexadecimal float such as 0x1.1p0, inf or nan.
    """
    from emu.cli.formats import show_formats

    show_formats(words, saturate, as_json)
