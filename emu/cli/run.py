"""`emu run`: runs a script inside a device."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emu.cli.scripts import Script, writable_path
from emu.runtime.options import make_options

if TYPE_CHECKING:
    from emu.runtime.tally import Tally


def show_ending(tally: "Tally", error: str | None) -> None:
    if summary := tally.fidelity_summary():
        click.echo("emu: " + "\n".join(summary), err=True)
    if error:
        click.echo(error, err=True)


def run_script(script: Script, report_path: Path | None, options: dict[str, Any]) -> Any:
    """Returns what `sys.exit` takes. Raises UsageError only before the script has started."""
    make_options(**options)
    script.prepare()
    report_path = writable_path(report_path, "the report")

    # After the checks, since these load Triton.
    from emu.runtime.device import stand_in_device
    from emu.runtime.tally import Tally

    tally = Tally()
    with stand_in_device(tally, **options) as gpu:
        status, error = script.run()
    show_ending(tally, error)
    if report_path:
        contents = {"target": gpu.target, "error": error, "kernels": tally.kernels()}
        report_path.write_text(json.dumps(contents, indent=2) + "\n")
    return status
