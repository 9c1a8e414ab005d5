import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from emu import clock
from emu.machine.observers.observer import Hooks
from emu.profile.tally import Tally
from emu.runtime.active import observing
from tests.support.commands import run_module

SUITE = """
import pytest, time, torch, triton, triton.language as tl

@triton.jit
def power(x):
    tl.store(x, tl.exp2(tl.load(x)))

def launch(): power[(1,)](torch.ones(1, device="cuda"), num_warps=1)

@pytest.fixture
def result(): launch()

@pytest.mark.parametrize("n", [1, 2, 3])
def test_launches(n): launch()
def test_launches_in_its_fixture(result): pass
def test_falls_back(): torch.ones(1, device="cuda").exp2()
def test_fails(): assert False
def test_skips(): pytest.skip()

if __name__ == "__main__": launch()
"""
LATE = """
from emu import clock
from emu.pytest_plugin.watchdog import OutOfTime

def test_late():
    clock.seconds[clock.EMULATOR] += 5000
    raise OutOfTime
"""
TIME = r"([\d.]+) s in Triton's compiler, ([\d.]+) s in the emulator, ([\d.]+) s in torch, ([\d.]+) s in the rest"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_a.py").write_text(SUITE)
    return lambda words: run_module(words.split(), tmp_path)


def test_summary_of_a_run(run):
    short, long = (run(f"pytest --emu gfx942 {flag}").stdout for flag in ("", "-v"))
    assert re.search(f"\n1 test passed without launching any kernel\ntime: {TIME}\n", short)
    assert re.search(r"0 unverified\n  approximate: v_exp_f32; most often at \S+test_a.py:6 \(-v says more\)\n=", short)
    assert "1 test passed without launching any kernel\n  test_a.py::test_falls_back\n" in long
    assert re.search(r"\n  approximate: v_exp_f32, .*ULP.*\n    at \S+test_a.py:6\n", long)


def test_emu_run_is_brief_unless_verbose(run):
    short, long = (run(f"emu run {flag} test_a.py").stderr for flag in ("", "-v"))
    assert "v_exp_f32" in short and "ULP" not in short and "ULP" in long


@pytest.mark.slow
def test_summary_covers_all_workers(run, tmp_path):
    (tmp_path / "test_b.py").write_text(LATE)
    output = run("pytest -n 2 --emu gfx942 --emu-sample 1 --emu-time-limit 600").stdout
    assert "kept 6 of 8 cases" in output and "skipped for their size, after 600 s: 1\n" in output
    assert "\n1 test passed without launching any kernel\n" in output
    assert float(re.search(f"time, summed over 2 workers: {TIME}", output)[2]) >= 5000


def test_three_lines_name_both_kinds_of_doubt():
    tally = Tally()
    for kind, count in (("approximate", 100), ("unverified", 1)):
        tally.merge([["k", f"a.py:{n}", f"{kind[0]}{n}", kind, "why", False, False, count * n] for n in range(1, 6)])
    assert tally.fidelity_summary(is_verbose=False) == [
        "instructions run: 0 exact, 1,500 approximate, 15 unverified",
        "  approximate: a5, a4, a3 and 2 more; most often at a.py:5",
        "  unverified: u5, u4, u3 and 2 more; most often at a.py:5 (-v says more)",
    ]
    assert len(tally.fidelity_summary(is_verbose=True)) == 21
    assert tally.activity


@triton.jit
def clear(x):
    tl.store(x, 0)


def test_each_second_goes_to_the_innermost_account(gpu, monkeypatch):
    now = [0]

    def spend(seconds):
        now[0] += seconds

    def in_backward(_):
        spend(1)
        with observing(Hooks(on_end=lambda _: spend(10))):
            triton.jit(clear.fn)[(1,)](np.ones(1, np.int32))

    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock, "seconds", dict.fromkeys(clock.seconds, 0))
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **_: spend(100))
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.register_hook(in_backward)
    x.sum().backward()
    spend(1000)
    triton.compile(triton.compiler.ASTSource(clear, {"x": "*i32"}))
    assert clock.seconds == {clock.TORCH: 1, clock.EMULATOR: 10, clock.COMPILER: 200}


def test_pytest_rewrites_the_suite_but_not_the_emulator(tmp_path):
    (tmp_path / "test_rewriting.py").write_text(
        "from emu.children import parent\n"
        "def test(): assert ['@pytest_ar' in names for names in (globals(), vars(parent))] == [True, False]\n"
    )
    assert "1 passed" in run_module(["pytest", "--emu", "gfx942"], tmp_path).stdout
