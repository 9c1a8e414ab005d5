import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tools.conformance import outcomes, plugin
from tools.conformance.outcomes import Outcome

PACKAGE = """
import os, subprocess, triton, triton.language as tl

assert subprocess.run(["rocm-smi"]).returncode == 0 and not os.listdir(os.environ["FLAGGEMS_CACHE_DIR"])

@triton.jit
def fill(out, value):
    tl.store(out, value)
"""
SUITE = """
import pytest, torch
from flag_gems import fill

@pytest.mark.parametrize("size", [4096, 2, 64])
def test_launches(size):
    out = torch.zeros(1, device="cuda")
    fill[(1,)](out, size)
    assert out.item() == 2
def test_idle(): pass
@pytest.mark.parametrize("size", [1, 2])
def test_skipped(size): pytest.skip()
def test_wrong(): assert False
def test_large(): raise RuntimeError("the log has this case, so it must not run again")
"""


def run(*arguments):
    command = [sys.executable, "-m", "tools.conformance.libraries", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.slow
def test_a_library_is_run_from_its_checkout_and_a_log_is_resumed(tmp_path):
    for name, text in {"src/flag_gems.py": PACKAGE, "tests/test_ops.py": SUITE, "tests/test_hip.py": "1 / 0"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    log = tmp_path / "log.jsonl"
    outcomes.append(log, Outcome("tests/test_ops.py::test_large", outcomes.TIME_OUT))
    done = run("flaggems", tmp_path, "--json", "--time-limit=1000", f"--log={log}")
    summary = json.loads(done.stdout)
    assert [summary[key] for key in ("ran", "passed", "passed_without_launch", "skipped")] == [3, 2, 1, 1]
    assert summary["too_large"] == ["tests/test_ops.py::test_large"]
    assert list(summary["not_collected"]) == ["tests/test_hip.py"]
    assert summary["failures"] == {"wrong value": {"tests/test_ops.py::test_wrong": "AssertionError: assert False"}}
    assert done.returncode == 1 and "must not run again" not in log.read_text()


def test_a_choice_of_functions_keeps_all_their_cases_and_follows_the_seed():
    def choose(seed, function_count):
        items = [SimpleNamespace(nodeid=f"test_{name}[{case}]") for name in range(function_count) for case in "ab"]
        config = SimpleNamespace(option=SimpleNamespace(function_count=5, emu_seed=seed))
        plugin.pytest_collection_modifyitems(config, items)
        return {item.nodeid for item in items}

    assert len(choose(0, 100)) == 10 and len({outcomes.function_of(case) for case in choose(0, 100)}) == 5
    assert choose(0, 100) != choose(1, 100)
    assert len(choose(0, 100) & choose(0, 101)) >= 8


def test_another_folder_is_refused(tmp_path):
    done = run("mamba", tmp_path)
    assert done.returncode == 2 and "it has no tests/ops/triton" in done.stderr


def test_the_first_failure_of_a_case_stands(tmp_path):
    log = tmp_path / "log.jsonl"
    for case, kind in [("a", "wrong value"), ("a", "passed"), ("b", "passed"), ("b", "finding"), ("b", "other")]:
        outcomes.append(log, Outcome(case, kind))
    assert [outcome.kind for outcome in outcomes.read(log).values()] == ["wrong value", "finding"]
