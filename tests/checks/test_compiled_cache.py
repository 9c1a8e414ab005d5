"""Code that numba keeps on disk is used again, but never after the source that it came from has changed."""

import os
import shutil
import subprocess
import sys

from emu.checks.races import compiling

SOURCES = {
    "constants.py": "from enum import IntEnum\nOFFSET = 1\nclass Role(IntEnum):\n    PLAIN = 20\n",
    "steps/callee.py": """
from typing import NamedTuple
from sample.constants import Role
from sample.steps.compiling import compiled

class Given(NamedTuple):
    value: int

@compiled
def step(given):
    return given.value + Role.PLAIN.value + 300

given = Given(0)
""",
    "steps/entry.py": """
from sample import constants
from sample.steps.callee import step
from sample.steps.compiling import entry_point

@entry_point
def total(given):
    return step(given) + constants.OFFSET
""",
}

# Each run is a process of its own. They are forked, because numba takes long to start.
RUNS = """
import os, sys, traceback
from pathlib import Path
import numba

numba.njit(lambda: 0)()

def edit(name, old, new):
    path = Path("sample", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))

def run(label, first=lambda: None):
    if os.fork():
        os.wait()
        return
    try:
        first()
        from sample.steps import callee, compiling, entry
        result = entry.total(callee.given)
        how = "loaded" if compiling._dispatchers[0].stats.cache_hits else "compiled"
        os.write(1, f"{label}: {result}, {how}\\n".encode())
    except Exception:
        traceback.print_exc()
    os._exit(0)
"""

EDITS = """
def edit_after_import():
    import sample.constants
    edit("constants.py", "OFFSET = 2", "OFFSET = 3")

run("first")
run("unchanged")
edit("constants.py", "OFFSET = 1", "UNUSED = 5; OFFSET = 1")
run("unused constant")
edit("constants.py", "OFFSET = 1", "OFFSET = 2")
run("constant")
edit("constants.py", "PLAIN = 20", "PLAIN = 40")
run("enumeration")
edit("steps/callee.py", "300", "500")
run("callee")
edit("steps/callee.py", "Given", "Renamed")
run("renamed class")
run("edited while running", edit_after_import)
run("after that")
run("unchanged again")
"""


MISHAPS = """
import resource, shutil

cache = Path("sample/steps/__pycache__")

def damage(suffix, change):
    (path,) = cache.glob(f"*{suffix}")
    path.write_bytes(change(path.read_bytes()))

def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # room for the index, but not for the code

def block_every_folder():
    shutil.rmtree(cache)
    cache.touch()
    os.environ["XDG_CACHE_HOME"] = os.path.abspath(cache)

def block_after_import():
    import sample.steps.entry
    block_every_folder()

def alter_machine_code(data):
    place = data.index(b"ELF") + 100
    return data[:place] + bytes(16) + data[place + 16 :]

run("full", fill_disk)
run("first")
for label, suffix, change in [
    ("empty index", ".nbi", lambda data: b""),
    ("cut index", ".nbi", lambda data: data[:50]),
    ("empty code", ".nbc", lambda data: b""),
    ("cut code", ".nbc", lambda data: data[:-50]),
    ("altered code", ".nbc", alter_machine_code),
]:
    damage(suffix, change)
    run(label)
run("mended")
run("blocked while running", block_after_import)
cache.unlink()
cache.mkdir()
run("no folder", block_every_folder)
"""


def run_in_sample(tmp_path, script):
    steps = tmp_path / "sample" / "steps"
    steps.mkdir(parents=True)
    shutil.copy(compiling.__file__, steps)
    for name, text in SOURCES.items():
        (tmp_path / "sample" / name).write_text(text)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    # Python's own cache would miss an edit that keeps a file's size within one second.
    return subprocess.run(
        [sys.executable, "-B", "-c", RUNS + script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )


def test_a_full_damaged_or_unwritable_cache_costs_only_time(tmp_path):
    done = run_in_sample(tmp_path, MISHAPS)
    outcomes = dict(line.split(": ") for line in done.stdout.splitlines())
    assert outcomes.pop("mended") == "321, loaded"
    assert list(outcomes.values()) == ["321, compiled"] * 9 and not done.stderr, done.stdout + done.stderr


def test_an_edit_in_another_file_takes_effect_and_leaves_no_stale_code(tmp_path):
    done = run_in_sample(tmp_path, EDITS)
    assert done.stdout.splitlines() == [
        "first: 321, compiled",
        "unchanged: 321, loaded",
        "unused constant: 321, loaded",
        "constant: 322, compiled",
        "enumeration: 342, compiled",
        "callee: 542, compiled",
        "renamed class: 542, compiled",
        "edited while running: 542, loaded",
        "after that: 543, compiled",
        "unchanged again: 543, loaded",
    ], done.stderr
    assert sorted(path.suffix for path in (tmp_path / "sample/steps/__pycache__").iterdir()) == [".nbc", ".nbi"]


TOGETHER = """
for _ in range(3):
    if not os.fork():
        run("worker")
        os._exit(0)
for _ in range(3):
    os.wait()
"""


def test_of_processes_that_start_together_only_one_compiles(tmp_path):
    done = run_in_sample(tmp_path, TOGETHER)
    assert sorted(done.stdout.splitlines()) == ["worker: 321, compiled", *["worker: 321, loaded"] * 2], done.stderr
