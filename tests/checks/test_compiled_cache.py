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
        from sample.steps import callee, entry
        result = entry.total(callee.given)
        how = "loaded" if entry.total.stats.cache_hits else "compiled"
        print(f"{label}: {result}, {how}", flush=True)
    except Exception:
        traceback.print_exc()
    os._exit(0)

def edit_after_import():
    import sample.constants
    edit("constants.py", "OFFSET = 2", "OFFSET = 3")

run("first")
run("unchanged")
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


def test_an_edit_in_another_file_takes_effect_and_leaves_no_stale_code(tmp_path):
    steps = tmp_path / "sample" / "steps"
    steps.mkdir(parents=True)
    shutil.copy(compiling.__file__, steps)
    for name, text in SOURCES.items():
        (tmp_path / "sample" / name).write_text(text)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}

    # Python's own cache would miss an edit that keeps a file's size within one second.
    done = subprocess.run(
        [sys.executable, "-B", "-c", RUNS], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.stdout.splitlines() == [
        "first: 321, compiled",
        "unchanged: 321, loaded",
        "constant: 322, compiled",
        "enumeration: 342, compiled",
        "callee: 542, compiled",
        "renamed class: 542, compiled",
        "edited while running: 542, compiled",
        "after that: 543, compiled",
        "unchanged again: 543, loaded",
    ], done.stderr
    assert sorted(path.suffix for path in (steps / "__pycache__").iterdir()) == [".nbc", ".nbi"]
