"""`emu run`: runs a script inside a device."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from emu.checks import ALWAYS_ON, CHECKS
from emu.cli.scripts import Script, writable_path
from emu.runtime.options import make_options

if TYPE_CHECKING:
    from emu.profile.tally import Tally


def show_ending(tally: "Tally", error: str | None, is_verbose: bool = True) -> None:
    if summary := tally.fidelity_summary(is_verbose):
        click.echo("emu: " + "\n".join(summary), err=True)
    for finding in tally.findings:
        click.echo(f"emu: {finding}", err=True)
    if error:
        click.echo(error, err=True)


def run_script(script: Script, report_path: Path | None, options: dict[str, Any], is_verbose: bool) -> Any:
    """Returns what `sys.exit` takes. Raises UsageError only before the script has started."""
    checks = make_options(**options).checks
    script.prepare()
    report_path = writable_path(report_path, "the report")

    # After the checks, since these load Triton.
    from emu.profile.tally import Tally
    from emu.runtime.device import stand_in_device

    tally = Tally()
    with stand_in_device(tally, **options) as gpu:
        status, error = script.run()
    show_ending(tally, error, is_verbose)
    if report_path:
        contents: dict[str, Any] = {"target": gpu.target, "error": error, "kernels": tally.kernels()}
        contents["checks"] = {"always": ALWAYS_ON, "chosen": [name for name in CHECKS if name in checks]}
        contents["findings"] = [finding.as_json() for finding in tally.findings]
        report_path.write_text(json.dumps(contents, indent=2) + "\n")
    return status or int(bool(tally.findings))
