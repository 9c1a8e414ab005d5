"""A child's finding fails the test during which it was made."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.commands import run_module

SUITE = """
import multiprocessing, pytest, faulty, triton

def in_a_child(way, programs):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        target = pool.apply(faulty.launch, (way, programs))
    assert target == triton.runtime.driver.active.get_current_target().arch

def test_faulty(): in_a_child("in_a_child", 2)
def test_idle(): pass
def test_sound(): in_a_child("in_a_child", 1)
"""
TARGETS = """
import json, subprocess

def test_target(request):
    settings = json.loads(subprocess.check_output("printenv EMU_PARENT", shell=True, env={}))
    assert request.node.name == f"test_target[{settings['options']['target']}]"
"""
LATE = """
import os, faulty

def pytest_sessionfinish(session):
    is_controller = session.config.getoption("dist") != "no" and not hasattr(session.config, "workerinput")
    if not is_controller:
        os.waitpid(os.fork() or os._exit(not faulty.launch("late")), 0)
"""


@pytest.fixture
def run(tmp_path):
    shutil.copy(Path(__file__).parent / "scripts" / "faulty.py", tmp_path)

    (tmp_path / "test_suite.py").write_text(SUITE)
    return lambda options: run_module(["pytest", "--emu-check", "hint", "-rf", *options.split()], tmp_path)


def instructions(done):
    return int(re.search(r"instructions run: (\d+) exact", done.stdout)[1])


def test_only_its_own_test_fails_and_a_childs_launch_counts(run):
    done = run("--emu gfx950")
    assert done.returncode == 1 and "1 failed, 2 passed" in done.stdout, done.stdout
    assert "FAILED test_suite.py::test_faulty" in done.stdout and "emu: hint: kernel in_a_child" in done.stdout
    assert "1 test passed without launching any kernel" in done.stdout


@pytest.mark.slow
def test_workers_report_their_children_and_nothing_is_counted_twice(run):
    alone, shared_out = run("--emu gfx950 -k sound"), run("--emu gfx950 -n 1")
    assert "1 failed, 2 passed" in shared_out.stdout and "outside any test" not in shared_out.stdout, shared_out.stdout
    assert "FAILED test_suite.py::test_faulty" in shared_out.stdout and "a child process" not in shared_out.stdout
    assert instructions(shared_out) == 3 * instructions(alone)  # three programs against one


def test_a_child_is_handed_the_target_of_its_test(run, tmp_path):
    (tmp_path / "test_targets.py").write_text(TARGETS)
    done = run("--emu gfx90a,gfx950 test_targets.py")
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["", "-n 1"])
def test_a_finding_after_the_last_test_fails_the_run(run, workers, tmp_path):
    (tmp_path / "conftest.py").write_text(LATE)
    done = run(f"--emu gfx950 -k idle {workers}")
    assert done.returncode == 1 and "outside any test: hint: kernel late" in done.stdout, done.stdout
