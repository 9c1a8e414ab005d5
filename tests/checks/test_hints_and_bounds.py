import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import emu
from tests.support.findings import summary


@triton.jit
def aligned(start):
    return tl.multiple_of(start, 4)  # multiple


@triton.jit
def copy(x, out, start, length, stride):
    tl.assume(stride > 0)  # assume
    i = tl.max_contiguous(tl.multiple_of(tl.arange(0, 64) % length, 8), 8)  # contiguous
    tl.store(out + tl.arange(0, 64), tl.load(x + aligned(start) + i) + tl.load(out + tl.arange(0, 64)))


@pytest.mark.each_release
@pytest.mark.parametrize("engine", ["isa", "tl"])
@pytest.mark.parametrize(
    ("arguments", "comment"),
    [((8, 24, 2), None), ((6, 24, 2), "multiple"), ((8, 20, 2), "contiguous"), ((8, 24, -2), "assume")],
)
def test_a_false_hint_is_found_on_its_line(findings, engine, arguments, comment):
    out = np.zeros(64, np.int32)
    found = findings(lambda: copy[(1,)](np.ones(64, np.int32), out, *arguments, num_warps=1), engine=engine)
    assert summary(found) == ({("hint", comment)} if comment else set())
    assert (out == 1).all()


def test_the_tl_engine_refuses_checks_of_waves():
    with pytest.raises(emu.UsageError, match="only checks are hint"):
        emu.device("gfx942", engine="tl", check="race")


@triton.jit
def row(x, number, stride):
    tl.store(x + tl.arange(0, 4), tl.load(x + number * stride + tl.arange(0, 4)))


def test_an_offset_that_wrapped_is_named():
    with emu.device("gfx942"), pytest.raises(emu.KernelFault, match=r"(?s)out of bounds.*32-bit offset that wrapped"):
        row[(1,)](np.zeros(8, np.int8), 3, 10**9)


@triton.jit
def previous(x, back):
    offsets = tl.arange(0, 64) - back
    tl.assume(back <= 0)
    tl.store(x + tl.arange(0, 64), tl.load(x + offsets))


def test_a_negative_buffer_offset_is_named():
    with emu.device("gfx942"), pytest.raises(emu.KernelFault, match="unmasked negative buffer offset") as caught:
        previous[(1,)](np.zeros(64, np.int32), 2)
    assert "wrapped" not in str(caught.value)


@gluon.jit
def gluon_copy(x, out, start, length, stride, repeats):
    TILE: gl.constexpr = gl.BlockedLayout([1, 2], [8, 8], [2, 1], [1, 0])
    gl.assume(stride > 0)  # assume
    start = gl.multiple_of(start, 4)  # multiple
    rows, columns = gl.arange(0, 16, gl.SliceLayout(1, TILE)), gl.arange(0, 32, gl.SliceLayout(0, TILE))
    wrapped = gl.max_contiguous(columns % length, 8)  # contiguous
    row = gl.max_constancy(rows // repeats, 4)  # constant
    pointers = gl.multiple_of(x + start + row[:, None] * stride + wrapped[None, :], [16, 16])  # pointers
    places = out + 32 * rows[:, None] + columns[None, :]
    gl.store(places, gl.load(pointers) + gl.load(places))


@pytest.mark.each_release
@pytest.mark.parametrize(
    ("arguments", "comment"),
    [
        ((8, 24, 36, 4), None),
        ((8, 24, 0, 4), "assume"),
        ((6, 24, 36, 4), "multiple"),
        ((8, 20, 36, 4), "contiguous"),
        ((8, 24, 36, 3), "constant"),
        ((8, 24, 34, 4), "pointers"),
    ],
)
def test_a_false_hint_is_found_in_gluon(findings, arguments, comment):
    out = np.zeros(512, np.int32)
    found = findings(lambda: gluon_copy[(1,)](np.ones(512, np.int32), out, *arguments, num_warps=2), check="hint")
    assert summary(found) == ({("hint", comment)} if comment else set())
    assert (out == 1).all()


@gluon.jit
def gluon_wrap(out, length, IS_AUTOMATIC: gl.constexpr):
    SPREAD: gl.constexpr = gl.BlockedLayout([1], [64], [4], [0])
    i = gl.arange(0, 256, gl.AutoLayout() if IS_AUTOMATIC else SPREAD)
    wrapped = gl.max_contiguous(i % length, 8)  # false in a few lanes
    shifted = gl.max_contiguous(i + length, 256)
    if IS_AUTOMATIC:
        i = gl.set_auto_layout(i, SPREAD)
    gl.store(out + i, wrapped + shifted)


@pytest.mark.each_release
@pytest.mark.parametrize("is_automatic", [False, True])
def test_a_true_hint_is_not_blamed_for_a_false_one_before_it(findings, is_automatic):
    def found(length):
        out = np.zeros(256, np.int32)
        return summary(findings(lambda: gluon_wrap[(1,)](out, length, is_automatic), check="hint"))

    assert (found(200), found(201)) == (set(), {("hint", "false in a few lanes")})
