import json
import subprocess
import sys
from pathlib import Path

SUITE = """
import os, time, pytest, torch, triton, triton.language as tl

@triton.jit
def run(out, TEXT: tl.constexpr, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)
    tl.store(out + index, tl.inline_asm_elementwise(TEXT, "=v,v", [index], tl.int32, is_pure=True, pack=1))

def launch(text="v_mov_b32 $0, $1", size=64):
    out = torch.zeros(64, dtype=torch.int32, device="cuda")
    run[(1,)](out, text, size)
    return out

@pytest.mark.parametrize("index", range(50))
def test_sampled(index): assert launch()[index] == index
def test_skipped(): pytest.skip()
def test_wrong(): assert launch()[1] == 0
def test_unsupported(): launch("v_lerp_u8 $0, $1, $1, $1")
def test_fault(): launch(size=128)
def test_compiler(): launch(size=3)
def test_torch(): torch.ones(1, device="cuda:3")
def test_crash(): os._exit(3)
def test_slow(): time.sleep(1000)
"""


def test_failures_are_sorted_by_cause(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "test_broken.py").write_text("import no_such_module")
    command = [sys.executable, "-m", "tools.conformance", "--json", "--sample=3", "--time-limit=10", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["passed"], summary["skipped"], summary["ran"]) == (1, 3, 1, 11)
    assert {cause: [case.rpartition("test_")[2] for case in cases] for cause, cases in summary["failures"].items()} == {
        "wrong value": ["wrong"],
        "unsupported instruction": ["unsupported"],
        "kernel fault": ["fault"],
        "compiler": ["compiler"],
        "torch device": ["torch"],
        "time-out": ["slow"],
        "crash": ["crash"],
        "not collected": ["broken.py"],
    }
