"""Each variable of the environment, by its effect."""

import os
import pty
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("EMU_CACHE_DIR", "."),
        pytest.param("XDG_CACHE_HOME", "triton-emu", marks=pytest.mark.slow),
        pytest.param("HOME", ".cache/triton-emu", marks=pytest.mark.slow),
    ],
)
def test_the_place_of_the_cache(command, monkeypatch, tmp_path, variable, folder):
    for name in ("EMU_CACHE_DIR", "XDG_CACHE_HOME", "EMU_STEPPER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    command("run", "by_target.py")
    assert any(path.is_file() for path in (tmp_path / folder).iterdir())


def test_the_limit_of_the_cache(command, monkeypatch, tmp_path):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("EMU_CACHE_LIMIT", "20K")
    command("run", "by_target.py")
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 20 * 1024


def test_avx512_can_be_left_unused(monkeypatch):
    script = "from emu.native.compiler import host_compiler; print(*host_compiler().cpu_features)"
    monkeypatch.setenv("EMU_AVX512", "0")
    features = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert features.strip() and "avx512" not in features


def test_the_stepper_leaves_instructions_uncompiled(command, monkeypatch, tmp_path):
    def count_compiled(stepper):
        monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path / stepper))
        monkeypatch.setenv("EMU_STEPPER", stepper)
        command("run", "by_target.py")
        return len(list(tmp_path.glob(f"{stepper}/*")))

    assert count_compiled("1") < count_compiled("0")


@pytest.mark.slow
def test_no_color():
    def is_coloured(no_color):
        ours, theirs = pty.openpty()
        words = ["layout", "show", "v_mfma_f32_4x4x4_16b_f16", "--operand", "A", "--view", "tile"]
        subprocess.run([sys.executable, "-m", "emu", *words], stdout=theirs, env=os.environ | {"NO_COLOR": no_color})
        os.close(theirs)
        with open(ours, "rb") as terminal:
            return b"\x1b[" in terminal.read1()

    assert is_coloured("") and not is_coloured("1")


@pytest.mark.slow
def test_an_empty_emu_parent_keeps_the_device_from_a_child(command, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, subprocess, sys\n"
        "child = 'import sys, triton; print(\"emu\" in sys.modules)'\n"
        "for value in (os.environ['EMU_PARENT'], ''):\n"
        "    subprocess.run([sys.executable, '-c', child], env=os.environ | {'EMU_PARENT': value})\n"
    )
    assert command("run", tmp_path / "script.py").split() == ["True", "False"]
