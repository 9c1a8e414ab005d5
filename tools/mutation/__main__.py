"""Deletes each barrier and each wait in turn from the compiled example kernels, and runs the checks on the result.

It fails if a mutant whose output changes is not reported, or if a kernel is reported as it is.
"""

import runpy
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import click

import emu
import kernels
from emu.golden.capture.interception import capturing
from emu.golden.capture.launches import CapturedLaunch
from tools.mutation.mutants import changes_output, mutants_of, outputs, reports


def _example_launches(target: str) -> list[CapturedLaunch]:
    """The first of each compiled kernel."""
    launches: list[CapturedLaunch] = []
    with emu.device(target), capturing(launches.append), redirect_stdout(sys.stderr):
        for path in sorted(Path(kernels.__file__).parent.glob("*.py")):
            try:
                runpy.run_path(str(path), run_name="__main__")
            except ValueError as refusal:
                print(f"{path.name} is left out: {refusal}")
    return list({launch.kernel.assembly: launch for launch in reversed(launches)}.values())[::-1]


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, required=True)
def main(targets: tuple[str, ...]) -> None:
    failures = []
    for target in targets:
        counts: Counter[tuple[str, str]] = Counter()
        for launch in _example_launches(target):
            name, expected = f"{target} {launch.kernel.name}", outputs(launch)
            failures += [f"{name}: a false alarm from {check}" for check in reports(launch)]
            for kind, line, mutant in mutants_of(launch):
                is_changed, is_reported = changes_output(mutant, expected), bool(reports(mutant))
                facts = {"deleted": True, "change the output": is_changed, "reported": is_reported}
                counts.update((kind, fact) for fact, holds in facts.items() if holds)
                failures += [f"{name}: the {kind} on line {line} is missed"] * (is_changed and not is_reported)
        for kind in ("barrier", "wait"):
            print(f"{target} {kind}s: " + ", ".join(f"{counts[kind, fact]} {fact}" for fact in facts), flush=True)
    print("\n".join(failures) or "every mutant that changes the output is reported, and no kernel is as it stands")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
