"""Defects of released compilers show as wrong answers, as on a GPU. CI runs them under each release."""

import subprocess
import sys

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from tests.support.release import RELEASE

pytestmark = pytest.mark.each_release


@triton.jit
def multiply_onto(a, b, c, STEPS: tl.constexpr, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    tile = c + 64 * i[:, None] + i
    total = tl.load(tile)
    for step in range(STEPS):
        left = tl.load(a + STEPS * K * i[:, None] + step * K + k)
        right = tl.load(b + 64 * (step * K + k[:, None]) + i)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(tile, total)


def is_right(target, input_type, start, steps, depth, **options):
    random = np.random.default_rng(0)
    a, b = random.integers(1, 9, (64, steps * depth)), random.integers(1, 9, (steps * depth, 64))
    c = np.full((64, 64), start)
    with emu.device(target):
        multiply_onto[(1,)](a.astype(input_type), b.astype(input_type), c, steps, depth, **options)
    return np.array_equal(c, a @ b + int(start))


def test_kpack_with_a_short_inner_size_halves_the_accumulator_before_3_8():
    """Triton pull request 10290. Every product is taken twice and the sum halved, which spares a zero start."""
    options = {"kpack": 2, "matrix_instr_nonkdim": 16}
    assert is_right("gfx942", np.float16, np.float32(0), 1, 16, **options)
    assert is_right("gfx942", np.float16, np.float32(2), 1, 16, **options) == (RELEASE >= (3, 8))


def test_a_narrow_int8_dot_sums_in_float32_before_3_8():
    """ROCm/triton report 958."""
    assert is_right("gfx950", np.int8, np.int32(0), 4, 2)
    assert is_right("gfx950", np.int8, np.int32(2**24 + 1), 4, 2) == (RELEASE >= (3, 8))


TWO_TARGETS = """
import emu, ml_dtypes, numpy as np, triton, triton.language as tl

@triton.jit
def convert(x, out):
    tl.store(out + tl.arange(0, 1024), tl.load(x + tl.arange(0, 1024)).to(out.dtype.element_ty))

for target in ("gfx942", "gfx950"):
    x, out = np.full(1024, 3, np.float32), np.zeros(1024, ml_dtypes.float8_e4m3fnuz)
    with emu.device(target):
        convert[(1,)](x, out)
    assert (out == x).all()
"""


def test_a_second_target_converts_rightly_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "script.py").write_text(TWO_TARGETS)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert "one process for each target" in done.stderr if RELEASE < (3, 7) else done.returncode == 0
