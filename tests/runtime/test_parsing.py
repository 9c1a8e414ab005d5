"""In Python 3.11 a parse fails if another interrupts it. Kernels are safe from that, and `ast.parse` is left alone."""

import ast
import gc
import runpy
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import emu
from emu.compiler.python_source import parse_python, parse_until_uninterrupted
from emu.golden.capture.sources import load_function, source_of

pytestmark = pytest.mark.each_release

SOURCE = """
import triton
import triton.language as tl

@triton.jit
def triple(x):
    value = tl.load(x)
    value *= 3
    tl.store(x, value)
"""


@pytest.fixture
def triple(tmp_path):
    """A kernel that nothing has parsed yet."""
    (tmp_path / "kernel.py").write_text(SOURCE)
    return runpy.run_path(str(tmp_path / "kernel.py"))["triple"]


@contextmanager
def interrupted_parses():
    """A collection is where another thread gets in. Here the collector itself parses, in every other attempt."""
    attempts = {}  # the number of each call of `ast.parse`

    def interrupt(phase, details):
        frame = sys._getframe().f_back
        if frame.f_code is ast.parse.__code__ and attempts.setdefault(frame, len(attempts)) % 2 == 0:
            ast.parse("0")

    thresholds = gc.get_threshold()
    gc.set_threshold(1, 10**9)  # often enough for the shortest parse, and only of the youngest objects
    gc.callbacks.append(interrupt)
    try:
        yield
    finally:
        gc.callbacks.remove(interrupt)
        gc.set_threshold(*thresholds)
    assert attempts


def test_a_parse_survives_another_that_interrupts_it():
    with interrupted_parses():
        assert len(parse_python("x = y + 1\n" * 5000).body) == 5000


@pytest.mark.parametrize("engine", ["isa", "tl"])
def test_a_launch_survives_it(triple, engine):
    x = np.array([7], np.int32)
    with emu.device("gfx942", engine=engine), interrupted_parses():
        triple[(1,)](x)
    assert x[0] == 21


def test_finding_a_kernels_source_again_survives_it(triple):
    with interrupted_parses():
        assert load_function(source_of(triple)).src == triple.src


def test_other_errors_are_not_tried_again():
    errors = [SystemError("something else"), ValueError("a second try")]

    def fail():
        raise errors.pop(0)

    with pytest.raises(SystemError, match="something else"):
        parse_until_uninterrupted(fail)


def test_a_device_leaves_ast_parse_alone():
    before = ast.parse, ast.parse.__code__
    with emu.device():
        assert (ast.parse, ast.parse.__code__) == before
