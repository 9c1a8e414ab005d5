"""`emu run`: runs a script as Python would, inside a device."""

import importlib.util
import os
import runpy
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from emu.cli.report import Report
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
    report = report_path and Report(report_path)

    from emu.runtime.device import stand_in_device  # after the checks, since it loads Triton

    with ExitStack() as stack:
        gpu = stack.enter_context(stand_in_device(**options))
        if report:
            report.follow(gpu)
            stack.callback(report.write)
        try:
            if is_module:
                runpy.run_module(script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(os.path.abspath(script), run_name="__main__")
        except SystemExit as request:
            return request.code
        except KeyboardInterrupt:
            click.echo("emu: interrupted", err=True)
            return _INTERRUPTED
        except Exception as error:
            if isinstance(error, ImportError) and is_module and not _script_frames(error):
                raise UsageError(str(error)) from None
            message = _show_failure(error)
            if report:
                report.error = message
            return 1
    return 0


def _script_frames(error: Exception) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if frame.filename != __file__ and "runpy" not in frame.filename]


def _show_failure(error: Exception) -> str:
    from triton import OutOfResources

    frames = _script_frames(error)
    if not isinstance(error, EmuError | OutOfResources):
        summary = traceback.TracebackException.from_exception(error)
        summary.stack = traceback.StackSummary.from_list(frames)
        click.echo("".join(summary.format()), err=True, nl=False)
        return f"{type(error).__name__}: {error}"
    # The libraries' frames say nothing about the user's mistake.
    libraries = tuple(
        os.path.dirname(str(module.__file__)) + os.sep
        for name in ("emu", "triton", "torch")
        if (module := sys.modules.get(name))
    )
    lines = [f"{type(error).__name__}: {error}"]
    for frame in reversed(frames):
        if not frame.filename.startswith(libraries):
            lines += [f"  from {frame.filename}:{frame.lineno}", f"      {frame.line}"]
    message = "\n".join(lines)
    click.echo(f"emu: {message}", err=True)
    return message
