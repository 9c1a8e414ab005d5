"""`emu run`: runs a script as Python would, inside a device."""

import importlib.util
import json
import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from emu.errors import EmuError, UsageError
from emu.runtime.options import make_options

_INTERRUPTED = 130


def run_script(
    script: str, arguments: list[str], is_module: bool, report_path: Path | None, options: dict[str, Any]
) -> Any:
    """Returns what `sys.exit` takes. Raises UsageError only before the script has started."""
    make_options(**options)
    if not is_module and not os.path.exists(script):
        raise UsageError(f"cannot find the script {script}")
    sys.argv = [script, *arguments]
    sys.path[: not sys.flags.safe_path] = [os.getcwd() if is_module else os.path.dirname(os.path.realpath(script))]
    if is_module and (script.startswith(".") or not importlib.util.find_spec(script.partition(".")[0])):
        raise UsageError(f"cannot find the module {script}")
    report_path = report_path and report_path.absolute()
    if report_path and not os.access(report_path if report_path.exists() else report_path.parent, os.W_OK):
        raise UsageError(f"cannot write the report to {report_path}")

    # After the checks, since these load Triton.
    from emu.runtime.device import stand_in_device
    from emu.runtime.tally import Tally

    tally = Tally()
    with stand_in_device(tally, **options) as gpu:
        status, error = _run_as_main(script, is_module)
    if summary := tally.fidelity_summary():
        click.echo("emu: " + "\n".join(summary), err=True)
    if error:
        click.echo(error, err=True)
    if report_path:
        contents = {"target": gpu.target, "error": error, "kernels": tally.kernels()}
        report_path.write_text(json.dumps(contents, indent=2) + "\n")
    return status


def _run_as_main(script: str, is_module: bool) -> tuple[Any, str | None]:
    """The exit status, and what went wrong."""
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(script), run_name="__main__")
    except SystemExit as request:
        return request.code, None
    except KeyboardInterrupt:
        return _INTERRUPTED, "emu: interrupted"
    except Exception as error:
        if isinstance(error, ImportError) and is_module and not _script_frames(error):
            raise UsageError(str(error)) from None
        return 1, _describe_failure(error)
    return 0, None


def _script_frames(error: Exception) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if frame.filename != __file__ and "runpy" not in frame.filename]


def _describe_failure(error: Exception) -> str:
    from triton import OutOfResources

    frames = _script_frames(error)
    if not isinstance(error, EmuError | OutOfResources):
        summary = traceback.TracebackException.from_exception(error)
        summary.stack = traceback.StackSummary.from_list(frames)
        return "".join(summary.format()).rstrip()
    # The libraries' frames say nothing about the user's mistake.
    libraries = tuple(
        os.path.dirname(str(module.__file__)) + os.sep
        for name in ("emu", "triton", "torch")
        if (module := sys.modules.get(name))
    )
    lines = [f"emu: {type(error).__name__}: {error}"]
    for frame in reversed(frames):
        if not frame.filename.startswith(libraries):
            lines += [f"  from {frame.filename}:{frame.lineno}", f"      {frame.line}"]
    return "\n".join(lines)
