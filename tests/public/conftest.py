from importlib.metadata import entry_points
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.commands import run_module


@pytest.fixture(scope="session")
def main():
    """The click command that is installed as `emu`."""
    return entry_points(group="console_scripts")["emu"].load()


@pytest.fixture
def command(main):
    """Runs `emu`, and gives its output. Only a command that runs a script needs a process of its own."""

    def run(*given, status=0):
        words = list(map(str, given))
        if words[-1].endswith(".py"):
            done = run_module(["emu", *words], Path(__file__).parent / "scripts")
            assert done.returncode == status, done.stderr
        else:
            done = CliRunner().invoke(main, words, catch_exceptions=False)
            assert done.exit_code == status, done.output
        return done.stdout

    return run
