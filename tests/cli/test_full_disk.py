"""A command that runs out of room, or is killed, says so in a line and spoils no file."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.support.commands import run_module

STORED = Path(__file__).parents[1] / "golden" / "recordings" / "gfx942"
# The disk fills after the first launch, so the caches are not affected.
SCRIPT = """\
import os, resource, sys, numpy as np, triton, triton.language as tl
from triton.language.target_info import is_hip_cdna4

@triton.jit
def kernel(x):
    tl.store(x, 1 + is_hip_cdna4())

def launch():
    kernel[(1,)](np.random.default_rng(0).random(100_000))

def leave_room_for(size):
    os.ftruncate(2, os.lseek(2, 0, os.SEEK_SET))  # the limit holds for stderr too
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

launch()
"""


@pytest.fixture
def run(tmp_path):
    def run(line, ending):
        (tmp_path / "script.py").write_text(SCRIPT + ending)
        return run_module(line.split(), tmp_path)

    return run


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ("run --report out/old", "report"),
        pytest.param("layout explain --html out/old", "page", marks=pytest.mark.slow),
        ("diff --a gfx942:tl --b gfx950:tl --png out/old", "map"),
    ],
)
def test_the_old_file_outlasts_a_full_disk(run, tmp_path, line, what):
    old = tmp_path / "out" / "old"
    old.parent.mkdir()
    old.write_text("old")
    done = run(f"emu {line} script.py", "sys.stdout = open(os.devnull, 'w'); leave_room_for(400)")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1] == f"emu: WriteError: cannot write the {what} to {old}: File too large"
    assert old.read_text() == "old" and list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("leave_room_for(1000); kernel[(1,)](np.ones(100_000))", 1, "cannot write the recording"),
        ("leave_room_for(1000)", 1, "cannot write the recording"),
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL, ""),
    ],
)
def test_the_old_recording_outlasts_a_full_disk_and_a_kill(run, tmp_path, ending, status, message):
    old = shutil.copytree(STORED, tmp_path / "out") / "recording.zip"
    contents = old.read_bytes()
    done = run("emu record --target sm90 -o out script.py", ending)
    assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr
    assert old.read_bytes() == contents and list(old.parent.iterdir()) == [old]


def test_a_full_disk_behind_stdout_gets_one_line(run):
    done = run("emu diff --a sm90 --b gfx942:tl script.py", "sys.stdout = open('/dev/full', 'w', 1)")
    assert done.returncode == 1 and done.stderr.endswith("emu: [Errno 28] No space left on device\n")


CHILD = """
def test_child():
    if not os.fork():
        leave_room_for(0)
        launch()
        os._exit(0)
    os.wait()

if __name__ == "__main__":
    test_child()
"""


@pytest.mark.parametrize(
    "command", ["emu run --target sm90", pytest.param("pytest --emu sm90", marks=pytest.mark.slow)]
)
def test_a_child_whose_reports_are_lost_fails_the_run(run, command):
    done = run(f"{command} script.py", CHILD)
    assert done.returncode == 1 and "could not write its reports" in done.stdout + done.stderr
