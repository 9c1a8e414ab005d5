"""Cases for a time limit, each named for the outcome that it must have.

So that none depends on the machine's speed, the limit is long, and a case calls `expire` to end it.
"""

import faulthandler
import math
import pdb
import sys
import threading
import time
import unittest
from contextlib import suppress

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import _get_current_function_mode_stack

import emu
from emu import clock
from emu.machine.observers.observer import Hooks
from emu.pytest_plugin.time_limit import TimeLimit
from emu.runtime.active import observing

LIMITS = []


def expire():
    LIMITS[0]._watchdog._limit = -1


class Uninterruptible:
    """Returns once the limit is trying to stop the case, as a long native call would."""

    def __enter__(self):
        pass

    def __exit__(self, *_):
        expire()
        while clock._stop is None:
            time.sleep(0.01)


def linger():
    with Uninterruptible():
        pass
    torch.ones(1, device="cuda")
    time.sleep(0.05)


def hang():
    expire()
    time.sleep(3600)


@triton.jit
def spin(x, turns):
    total = tl.load(x)
    for _ in range(turns):
        total = total * 0.5 + 1
    tl.store(x + tl.program_id(0), total)


def launch_for_ever():
    calls = iter(range(10))
    with observing(Hooks(on_progress=lambda _: next(calls, None) is None and expire())):
        spin[(4096,)](torch.zeros(4096, device="cuda"), 1 << 30, num_warps=1)


@pytest.fixture(autouse=True)
def all_is_sound_afterwards(request):
    LIMITS[:] = [part for part in request.config.pluginmanager.get_plugins() if isinstance(part, TimeLimit)]
    modes = _get_current_function_mode_stack()
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)  # if the case is never stopped
    yield
    assert _get_current_function_mode_stack() == modes and torch.is_grad_enabled()
    assert not [thread for thread in threading.enumerate() if thread.name == "emu"]
    with emu.device("gfx942"):
        spin[(1,)](x := torch.zeros(1, device="cuda"), 2, num_warps=1)
    faulthandler.cancel_dump_traceback_later()
    assert x.is_cuda and x.item() == 1.5


def test_skipped_asleep():
    hang()


def test_skipped_in_python():
    expire()
    while True:
        pass


def test_skipped_in_torch():
    x = torch.ones(64, 64, device="cuda")
    with torch.no_grad():
        expire()
        while True:
            x @ x


def test_skipped_in_backward():
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.register_hook(lambda _: launch_for_ever())
    x.sum().backward()


def test_skipped_in_a_launch():
    with emu.device("gfx942", threads=3, budget=1 << 60):
        launch_for_ever()


def test_skipped_in_one_program_of_the_tl_engine():
    timer = threading.Timer(0.2, expire)
    with emu.device("gfx942", engine="tl"), observing(Hooks(on_progress=lambda _: timer.start())):
        spin[(1,)](torch.zeros(1, device="cuda"), 1 << 30)


def test_skipped_in_a_thread():
    (thread := threading.Thread(target=launch_for_ever)).start()
    thread.join()


def test_skipped_in_a_thread_that_is_slow_to_stop():
    def dawdle(_):
        expire()
        time.sleep(1.5)

    def launch():
        with observing(Hooks(on_progress=dawdle)):
            spin[(1,)](torch.zeros(1, device="cuda"), 1 << 30, num_warps=1)

    (thread := threading.Thread(target=launch)).start()
    thread.join()


def test_skipped_on_returning_late():
    with Uninterruptible():
        pass


@pytest.mark.parametrize("catch", [suppress(Exception), suppress(BaseException), pytest.raises(BaseException)])
def test_skipped_though_caught(catch):
    with catch:
        hang()


def test_skipped_though_it_goes_on():
    with suppress(BaseException):
        hang()
    hang()


def test_skipped_though_the_stop_makes_it_fail():
    try:
        hang()
    except BaseException as error:
        raise RuntimeError from error


def test_skipped_in_a_fallback():
    try:
        {}["cached"]
    except KeyError:
        hang()


@pytest.mark.xfail(strict=True)
def test_skipped_though_expected_to_fail():
    hang()


@pytest.fixture
def slow_input():
    hang()


def test_skipped_in_a_fixture(slow_input):
    pass


@pytest.fixture(scope="module")
def slow_model():
    hang()


@pytest.mark.parametrize("user", range(2))
def test_skipped_in_a_fixture_of_many(slow_model, user):
    pass


@given(st.integers())
def test_skipped_under_hypothesis(number):
    hang()


def test_failed_before_a_slow_clean_up():
    try:
        raise ValueError
    finally:
        linger()


@given(st.integers())
def test_failed_before_hypothesis_shrinks(number):
    if getattr(LIMITS[0], "has_failed", False):
        linger()
    LIMITS[0].has_failed = True
    raise ValueError


def test_failed_by_a_finding(request):
    from emu.pytest_plugin import _TALLY

    request.config.stash[_TALLY].findings.append("a race")
    hang()


def test_failed_in_one_of_the_configs():
    configs = [triton.Config({"turns": 1}), triton.Config({"turns": 2}, pre_hook=lambda _: linger())]
    with emu.device("gfx942", autotune="all"):
        triton.autotune(configs, key=[])(spin)[(2,)](torch.zeros(1, device="cuda"))


class TestOfUnittest(unittest.TestCase):
    def test_skipped(self):
        hang()

    def test_failed(self):
        self.addCleanup(linger)
        self.fail()


def test_passed_after_a_breakpoint(tmp_path, monkeypatch):
    (tmp_path / ".pdbrc").write_text("continue\n")
    monkeypatch.chdir(tmp_path)
    breakpoint()
    LIMITS[0]._watchdog._spent = 1e9


class SlowTypist:
    def readline(self):
        expire()
        while LIMITS[0]._watchdog._limit < math.inf:
            time.sleep(0.01)
        return "continue\n"


def test_passed_after_a_debugger_that_pytest_does_not_know():
    pdb.Pdb(stdin=SlowTypist(), stdout=sys.stdout, nosigint=True, readrc=False).runcall(lambda: None)


def test_passed():
    spin[(1,)](torch.zeros(1, device="cuda"), 2, num_warps=1)
