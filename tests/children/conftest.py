import shutil
import textwrap
from pathlib import Path

import pytest

from tests.support.commands import run_module


@pytest.fixture
def emu_on(tmp_path):
    """Runs a command of `emu` on the text of a script, which can import `faulty`."""
    shutil.copy(Path(__file__).parent / "scripts" / "faulty.py", tmp_path)

    def run(command, script):
        (tmp_path / "script.py").write_text("import os, subprocess, sys, faulty\n" + textwrap.dedent(script))
        return run_module(["emu", *command.split(), "script.py"], tmp_path)

    return run
