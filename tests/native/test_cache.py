import subprocess
import sys

import pytest

from emu.native.compiler import Compiler


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def times(factor):
    """Calls a function from a new compiler. Returns its result for 7, and whether it had to be compiled."""
    traced = []

    def trace(function):
        traced.append(True)
        function.finish(function.parameters[0] * factor)

    compiler = Compiler()
    return compiler.callable(f"times {factor}", 1, trace)(7), bool(traced)


def test_second_compiler_finds_the_code(folder):
    assert [times(3), times(3), times(4)] == [(21, True), (21, False), (28, True)]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:200], lambda data: data[:99] + b"!" + data[100:]]
)
def test_damaged_entry_is_replaced(folder, damage):
    times(3)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [times(3), times(3)] == [(21, True), (21, False)]


def test_entry_under_another_name_is_not_run(folder):
    times(3), times(4)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert [times(3), times(4)] == [(21, True), (28, True)]


def test_unwritable_cache_costs_only_time(folder):
    # A file in the folder's place stops root too, which permissions would not.
    folder.write_text("")
    assert [times(3), times(3)] == [(21, True), (21, True)]


def test_processes_can_fill_it_at_once(folder):
    script = """
from emu.native.compiler import host_compiler
for n in range(40):
    assert host_compiler().callable(str(n), 1, lambda f: f.finish(f.parameters[0] + n))(1) == n + 1
"""
    workers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(4)]
    assert [worker.wait() for worker in workers] == [0] * 4
    assert len(list(folder.iterdir())) == 40
