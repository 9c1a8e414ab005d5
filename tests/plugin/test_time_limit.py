import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

from emu import clock
from emu.machine.observers.observer import Hooks
from emu.native.compiler import Compiler
from emu.runtime.active import observing
from tests.support.commands import run_module


@pytest.mark.slow
def test_each_late_case_has_the_outcome_in_its_name(tmp_path):
    shutil.copy(Path(__file__).parent / "suites" / "late.py", tmp_path / "test_late.py")
    options = "-v -W error::pytest.PytestWarning --emu gfx942 --emu-budget 1000000000000 --emu-time-limit 600"
    output = run_module(["pytest", *options.split()], tmp_path).stdout
    pattern = r"^test_late.py::\S*?test_([a-z]+).*?\b(PASSED|FAILED|SKIPPED|ERROR|XFAIL|XPASS)\b"
    # A debugger writes between the name and the outcome.
    outcomes = re.findall(pattern, output.partition("= FAILURES =")[0], re.MULTILINE | re.DOTALL)
    assert " error" not in output.splitlines()[-1], output
    assert len(outcomes) == 29 and all(name.upper() == outcome for name, outcome in outcomes), output
    assert "cases skipped for their size, after 600 s: 21" in output


def test_time_itself_ends_a_case(tmp_path):
    (tmp_path / "test_a.py").write_text("import time\ndef test_sleeps(): time.sleep(3600)")
    done = run_module(["pytest", "-rs", "--emu", "gfx942", "--emu-time-limit", "0.1"], tmp_path)
    assert done.returncode == 0 and "SKIPPED [1] test_a.py:2: too large" in done.stdout


def test_compiling_the_emulator_is_not_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path))
    answers = [clock.is_counting()]

    def trace(function):
        answers.append(clock.is_counting())
        function.finish(0)

    Compiler().address("nothing", 0, trace)
    assert answers == [True, False]


@triton.jit
def clear(x):
    tl.store(x, 0)


def test_an_import_is_not_counted_but_its_launches_are(gpu, tmp_path, monkeypatch):
    answers = []

    def look(*_):
        answers.append(clock.is_counting())

    def work():
        look()
        with observing(Hooks(on_end=look)):
            clear[(1,)](np.ones(1, np.int32))

    (tmp_path / "eager_script.py").write_text("import sys\nsys.work()")
    monkeypatch.setattr(sys, "work", work, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules[__import__("eager_script").__name__]
    assert answers == [False, True]
