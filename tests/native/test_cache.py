import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from emu.errors import UsageError
from emu.native import cache, file_locks
from emu.native.compiler import Compiler
from emu.runtime.options import make_options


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


def test_the_entries_that_went_unused_longest_go_first(folder, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_LIMIT", "100k")
    for age, name in enumerate("dcba"):
        cache.write(name, bytes(20_000))
        (path,) = folder.glob(f"{name}.*")
        os.utime(path, (1000 - age, 1000 - age))
    assert cache.read("a") == bytes(20_000)
    cache.write("e", bytes(20_000))
    assert [name for name in "abcde" if cache.read(name)] == ["a", "c", "d", "e"]


def test_many_small_entries_stay_within_the_limit(folder, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_LIMIT", "2M")
    for number in range(1500):
        cache.write(str(number), bytes(4000))
    assert 1.5 * 2**20 < sum(path.stat().st_size for path in folder.iterdir()) <= 2 * 2**20


def test_an_entry_above_the_limit_pushes_nothing_out(folder, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_LIMIT", "100k")
    cache.write("small", b"kept")
    cache.write("large", bytes(200_000))
    assert (cache.read("small"), cache.read("large")) == (b"kept", None)


def test_files_that_are_not_ours_stay(folder, monkeypatch):
    cache.write("ours", b"code")
    theirs = {folder / name for name in ("notes.txt", "f" + "0" * 40, "inner/copy.emu-entry")}
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(10_000))
    monkeypatch.setenv("EMU_CACHE_LIMIT", "0")
    cache.write("another", b"code")
    assert {path for path in folder.rglob("*") if path.is_file()} == theirs


@pytest.mark.parametrize(
    ("text", "size"), [("", 2**30), ("0", 0), ("5000", 5000), ("500M", 500 * 2**20), (" 1.5 GiB", 3 * 2**29)]
)
def test_ways_to_write_the_limit(monkeypatch, text, size):
    monkeypatch.setenv("EMU_CACHE_LIMIT", text)
    assert cache.size_limit() == size


@pytest.mark.parametrize("text", ["lots", "-1G", "1X", "nan", "1e9", "G"])
def test_a_bad_limit_is_refused_before_anything_runs(monkeypatch, text):
    monkeypatch.setenv("EMU_CACHE_LIMIT", text)
    with pytest.raises(UsageError, match=f"EMU_CACHE_LIMIT must be a size such as 500M .* not '{text}'"):
        make_options()


def test_only_one_of_several_processes_makes_an_entry(folder):
    script = """
import time
from emu.native import cache
for name in "abcde":
    with cache.locked(name):
        if cache.read(name) is None:
            time.sleep(0.1)
            print(name)
            cache.write(name, b"code")
"""
    workers = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert sorted(name for worker in workers for name in worker.communicate()[0].split()) == list("abcde")
    assert len(list(folder.iterdir())) == 5


def test_a_lock_ends_with_its_holder_although_a_forked_child_lives_on(folder):
    script = """
import os, sys
from emu.native import cache
with cache.locked("name"), cache.locked("name"):
    if not os.fork():
        print(flush=True)
    sys.stdin.read()
"""
    entered = threading.Event()

    def enter():
        with cache.locked("name"):
            entered.set()

    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        cache.trim(0)
        threading.Thread(target=enter, daemon=True).start()
        assert not entered.wait(0.2)
        holder.kill()
        assert entered.wait(60)


def test_a_holder_is_not_awaited_for_ever(folder, monkeypatch):
    monkeypatch.setattr(file_locks, "PATIENCE_SECONDS", 0.05)

    def write():
        with cache.locked("name"):
            cache.write("name", b"code")

    with cache.locked("name"), ThreadPoolExecutor() as pool:
        pool.submit(write).result(60)
    assert cache.read("name") == b"code"


def test_an_unwritable_cache_runs_the_locked_block_and_passes_on_its_error(folder):
    folder.write_text("")
    with pytest.raises(OSError, match="its own"), cache.locked("name"):
        raise OSError("its own")
