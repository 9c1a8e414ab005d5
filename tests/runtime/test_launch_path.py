"""What a launch leaves behind."""

import gc
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

import emu


@triton.jit
def copy(pair):
    i = tl.arange(0, 64)
    tl.store(pair[1] + i, tl.load(pair[0] + i))


@pytest.mark.parametrize("check", [None, "all"])
def test_tensors_are_freed_without_a_collection(check):
    """Otherwise a loop of launches would keep asking the system for fresh memory."""
    with emu.device(check=check):
        copy[(1,)]((np.ones(64, np.float32), np.zeros(64, np.float32)))
        out = np.zeros(64, np.float32)
        reference = weakref.ref(out)
        gc.disable()
        try:
            copy[(1,)]((np.ones(64, np.float32), out))
            assert out.all()
            del out
            assert reference() is None
        finally:
            gc.enable()


@pytest.mark.parametrize("engine", ["isa", "tl"])
def test_a_plain_launch_loads_no_slow_library_and_leaves_the_collector_on(engine):
    script = f"""
import gc, sys, numpy as np, emu

from tests.runtime.test_launch_path import copy
with emu.device(engine="{engine}"):
    copy[(1,)]((np.ones(64, np.float32), np.zeros(64, np.float32)))
print(sorted({{"ml_dtypes", "numba", "rich"}} & set(sys.modules)), gc.isenabled(), gc.get_freeze_count())
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) == b"[] True 0\n"
