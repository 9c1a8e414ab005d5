"""`emu diff`, `emu record`, `emu replay` and the pytest fixtures, as a user meets them."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.commands import run_module

SCRIPT = """\
import sys, numpy as np, triton, triton.language as tl
from triton.language.target_info import is_hip_cdna4

FACTOR = tl.constexpr(3)

@triton.jit
def kernel(x, BROKEN: tl.constexpr):
    i = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    y = tl.exp(tl.load(x + i)) * FACTOR
    if BROKEN and is_hip_cdna4():
        y = tl.where(i == 37, 0, y)
    tl.store(x + i, y)

print("the script runs")
for broken in (False, "--broken" in sys.argv):
    kernel[(1,)](np.linspace(-4, 4, 256, dtype=np.float32).reshape(16, 16), broken)
sys.exit("--fail" in sys.argv)
"""
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


@pytest.fixture
def emu(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return lambda line, cwd=tmp_path: run_module(["emu", *line.split()], cwd)


def test_only_exact_fails_on_rounding(emu):
    done = emu("diff --a gfx942 --b gfx942:tl script.py")
    assert done.returncode == 0 and done.stdout.endswith("2 launches: 2 within rounding\n")
    assert emu("diff --a gfx942 --b gfx942:tl --exact script.py").returncode == 1


def test_a_wrong_launch_is_shown_with_its_store_and_map(emu, tmp_path):
    done = emu("diff --a mi300x:tl --b gfx950:tl --json --png map.png script.py --broken")
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["launches"]["bit-equal"]) == (1, "wrong", 1)
    assert (result["first"]["launch"], result["first"]["arguments"][0]["elements"][0]["index"]) == (1, [2, 5])
    assert [chain[0]["line"] for chain in result["first"]["stores"].values()] == [f"{tmp_path}/script.py:12"] * 2
    marked = np.argwhere((np.array(Image.open(tmp_path / "map.png")) != 255).any(2))
    assert set(map(tuple, marked // 32)) == {(2, 5)}


@needs_no_gpu
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diff --a gpu --b gfx942 script.py", "there is no GPU"),
        ("record -o out script.py", "give --target"),
        ("diff --b gfx942:fast script.py", "unknown engine"),
        ("replay missing", "cannot read the recording"),
        ("replay script.py", "no recording"),
    ],
)
def test_a_wrong_call_is_named(emu, line, message):
    done = emu(line)
    assert done.returncode == 2 and message in done.stderr and not done.stdout


def test_an_amd_recording_replays_without_its_script(emu, tmp_path):
    assert emu("record --target gfx950 -o out script.py --broken").returncode == 0
    assert emu("replay --target gfx942 --engine tl out").returncode == 1
    (tmp_path / "script.py").unlink()
    done = emu("replay --exact out")
    assert done.returncode == 0 and "recorded on the emulator (gfx950:isa)" in done.stdout
    done = emu("replay --engine tl out")
    assert done.returncode == 1 and "script.py, which cannot be read" in done.stdout


def test_another_recording_replays_from_source_and_tells_of_a_change(emu, tmp_path):
    emu("record --target sm90 -o out script.py")
    (tmp_path / "script.py").write_text("# Moved down.\n" + SCRIPT.replace("* FACTOR", "* FACTOR  # a comment"))
    done = emu(f"replay {tmp_path}/out", cwd=tmp_path.parent)
    assert (done.returncode, "has changed" in done.stderr, "the script runs" in done.stdout) == (0, False, False)
    (tmp_path / "script.py").write_text(SCRIPT.replace("constexpr(3)", "constexpr(4)"))
    done = emu("replay out")
    assert done.returncode == 1 and "the source of kernel has changed" in done.stderr


def relabel_as_hardware(path):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents.replace(b'"kind": "emulator"', b'"kind": "gpu"'))


def test_a_recording_is_not_lost_to_a_failed_run_or_to_the_emulator(emu, tmp_path):
    path = tmp_path / "out" / "recording.zip"
    emu("record --target sm90 -o out script.py")
    first = path.read_bytes()
    assert emu("record --target sm90 -o out script.py --fail").returncode == 1
    assert path.read_bytes() == first and (path.parent / "failed-run.zip").exists()
    relabel_as_hardware(path)
    done = emu("record --target sm90 -o out script.py")
    assert done.returncode == 2 and "recorded on a GPU" in done.stderr


# The recorder sees only torch and Triton's hooks; the emulated device is hidden from it.
STAND_IN_GPU = """\
import runpy, sys, emu, emu.golden.capture.interception, emu.golden.capture.storages
from emu.cli.main import main

emu.golden.capture.interception.is_emulating = emu.golden.capture.storages.is_emulating = lambda: False
with emu.device("gfx942"):
    main(sys.argv[1:])
"""


def test_the_path_for_real_gpus_on_a_stand_in(emu, tmp_path):
    on_torch = SCRIPT.replace("np.linspace(-4, 4, 256, dtype=np.float32)", "torch.linspace(-4, 4, 256).cuda()")
    (tmp_path / "script.py").write_text("import torch\n" + on_torch)
    for line in ("record -o out script.py", "diff --a gfx942:tl --b gpu script.py"):
        command = [sys.executable, "-c", STAND_IN_GPU, *line.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("gfx942:tl against gpu, 2 launches: 2 within rounding\n")
    result = json.loads(emu("replay --json out").stdout)
    assert (result["verdict"], result["recorded"]["origins"][0]["kind"]) == ("bit-equal", "gpu")


SUITE = """\
import os, numpy as np, triton, triton.language as tl

@triton.jit
def scale(x, out, factor):
    tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) * factor)

def launch():
    unset = np.frombuffer(bytearray(os.urandom(32)), np.float32)
    scale[(1,)](np.arange(1, 5, dtype=np.float32), unset, float(os.environ["FACTOR"]))

def test_golden(emu_golden):
    with emu_golden():
        launch()

def test_engines(emu_diff):
    with emu_diff("gfx942", "gfx942:tl", exact=True):
        launch()

def test_hardware(emu_diff):
    with emu_diff("gpu", "gfx942"):
        launch()
"""


@needs_no_gpu
def test_the_fixtures(pytester, monkeypatch):
    def run(*options):
        done = run_module(["pytest", "--emu", *options], pytester.path)
        return pytest.RunResult(done.returncode, done.stdout.splitlines(), done.stderr.splitlines(), 0)

    pytester.makepyfile(test_scale=SUITE)
    monkeypatch.setenv("FACTOR", "2")
    assert "make it with --emu-golden-update" in run("gfx942", "-k", "golden").stdout.str()
    run("gfx942,gfx950", "--emu-golden-update", "-k", "golden").assert_outcomes(passed=2)
    run("gfx950").assert_outcomes(passed=2, skipped=1)
    monkeypatch.setenv("FACTOR", "2.5")
    result = run("gfx942", "-k", "golden")
    result.assert_outcomes(failed=1)
    assert "4 of 8 elements differ" in result.stdout.str() and "test_scale.py:5" in result.stdout.str()
