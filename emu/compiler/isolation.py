"""Runs Triton's compiler in a child process, since it aborts on some layouts instead of raising."""

import faulthandler
import os
import pickle
import re
import signal
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from emu.errors import EmuError

Result = TypeVar("Result")

_SECONDS = 120
_COMPLAINT = re.compile(r"(?:error: |LLVM ERROR: |Assertion )(.+)")


class Refusal(Exception):
    """Triton's reason, in its own words."""


def isolated(work: Callable[[Path], Result]) -> Result:
    """`work` gets a folder for its files."""
    with tempfile.TemporaryDirectory() as name, warnings.catch_warnings():
        # The child takes none of the locks that other threads may hold.
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        folder = Path(name)
        if not (child := os.fork()):
            _serve(work, folder)
        try:
            _, status = os.waitpid(child, 0)
        except KeyboardInterrupt:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
        ending = os.waitstatus_to_exitcode(status)
        outcome = pickle.loads((folder / "outcome").read_bytes()) if ending == 0 else Refusal("it crashes on it")
        if isinstance(outcome, Refusal):
            complaint = _COMPLAINT.search((folder / "errors").read_text(errors="replace"))
            late = f"it takes over {_SECONDS} s" if ending == -signal.SIGALRM else None
            raise Refusal(late or (complaint[1][:400] if complaint else outcome))
        if isinstance(outcome, EmuError):
            raise outcome
        return outcome


def _serve(work: Callable[[Path], object], folder: Path) -> None:
    status = 1
    try:
        os.dup2(os.open(folder / "errors", os.O_WRONLY | os.O_CREAT), 2)
        faulthandler.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS)
        try:
            outcome = work(folder)
        except Exception as error:
            outcome = error if isinstance(error, EmuError) else Refusal(str(error) or type(error).__name__)
        (folder / "outcome").write_bytes(pickle.dumps(outcome))
        status = 0
    finally:
        os._exit(status)
