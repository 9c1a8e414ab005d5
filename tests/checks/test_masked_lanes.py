"""Lanes that a load without `other` masks off: a finding, a notice where their zeros change nothing, or neither."""

import numpy as np
import pytest
import triton
import triton.language as tl

from emu.runtime import reporting
from tests.support.findings import summary


@triton.jit
def use(x, indices, out, n, HOW: tl.constexpr, OTHER: tl.constexpr):
    i = tl.arange(0, 32)
    if OTHER:  # noqa: SIM108
        v = tl.load(x + i, i < n, other=0.0)
    else:
        v = tl.load(x + i, i < n)  # load
    if HOW == "max":
        result = tl.max(v)
    elif HOW == "min":
        result = tl.min(v)
    elif HOW == "argmax":
        result = tl.argmax(v, 0).to(tl.float32)
    elif HOW == "largest magnitude":
        result = tl.max(tl.abs(v))
    elif HOW == "sum":
        result = tl.sum(3 * v * v)
    elif HOW == "sum of exponentials":
        result = tl.sum(tl.exp(v))
    elif HOW == "variance":
        centred = v - tl.sum(v) / n
        result = tl.sum(centred * centred)
    elif HOW == "masked variance":
        centred = tl.where(i < n, v - 1, 0)
        result = tl.sum(centred * centred)
    elif HOW == "running sum":
        result = tl.max(tl.load(x + i) + v)
    elif HOW == "running maximum":
        result = tl.sum(tl.maximum(tl.load(x + i) * 2, v))
    elif HOW == "scan":
        result = tl.cumsum(v)
    elif HOW == "product scan":
        result = tl.cumprod(v)
    elif HOW == "dot":
        result = tl.max(tl.dot(v[None, :] + tl.zeros([32, 32], tl.float32), tl.full([32, 32], 1, tl.float32)), 1)
    elif HOW == "dot of padded rows":
        result = tl.max(tl.dot(tl.broadcast_to(v[:, None], 32, 32), tl.full([32, 32], 1, tl.float32)), 0)
    elif HOW == "gather":
        result = tl.sum(tl.load(indices + (-v).to(tl.int32)))
    elif HOW == "masked gather":
        result = tl.sum(tl.load(indices + (-v).to(tl.int32), (i < n) & (v < 1), other=0))
    elif HOW == "masked store":
        tl.store(out + 32 + i, v + 1, i < n)
        result = 0.0
    else:
        result = v
    tl.store(out + i, result)  # use


def launch(how, count=20, other=False):
    x = -np.arange(1, 33, dtype=np.float32) / 2
    use[(1,)](x, np.ones(32, np.float32), np.zeros(64, np.float32), count, how, other, num_warps=1)


@pytest.fixture
def notices(capsys, monkeypatch):
    monkeypatch.setattr(reporting, "_noticed", set())
    return lambda: capsys.readouterr().err.count("emu: notice: init")


FAULTS = "max, argmax, sum of exponentials, variance, running maximum, product scan, dot of padded rows, gather, copy"


@pytest.mark.parametrize("how", FAULTS.split(", "))
def test_zeros_that_change_the_result_are_a_finding(findings, how):
    assert summary(findings(lambda: launch(how), check="init")) == {("init", "load", "use")}
    assert not findings(lambda: launch(how, count=32), check="init")


@pytest.mark.each_release
@pytest.mark.parametrize("how", ["min", "largest magnitude", "sum", "running sum", "scan", "dot"])
def test_zeros_that_change_nothing_are_a_notice(findings, notices, how):
    assert (findings(lambda: launch(how), check="init"), notices()) == ((), 1)


@pytest.mark.parametrize(
    ("how", "other"), [("masked variance", 0), ("masked gather", 0), ("masked store", 0), ("max", 1)]
)
def test_lanes_that_go_nowhere_draw_nothing(findings, notices, how, other):
    assert (findings(lambda: launch(how, other=other), check="init"), notices()) == ((), 0)


@triton.jit
def tile_maxima(x, out, n, MODE: tl.constexpr):
    tile = tl.program_id(0)
    i = 16 * tile + tl.arange(0, 16)
    if MODE == "branch":
        if tl.load(x + 16 * tile + 15, 16 * tile + 15 < n) < 0:  # branch
            tl.atomic_add(out + tile, 1)
    else:
        tl.atomic_add(out + tile, tl.max(tl.load(x + i, i < n)))  # maximum


@pytest.mark.parametrize("mode", ["branch", "maximum"])
def test_the_edge_of_a_large_grid_is_checked_and_changes_no_result(findings, mode):
    x, out = -np.ones(15995, np.float32), np.zeros(1000, np.float32)
    (finding,) = findings(lambda: tile_maxima[(1000,)](x, out, len(x), mode, num_warps=1), check="init")
    assert (summary([finding]), finding.sites[0].program) == ({("init", mode, mode)}, (999, 0, 0))
    assert (np.abs(out[:-1]) == 1).all()


@triton.jit
def through_descriptor(x, out, n, extent, HOW: tl.constexpr):
    i = tl.arange(0, 16)
    tiles = tl.make_tensor_descriptor(out, [extent, 16], [16, 1], [1 if HOW == "scatter" else 16, 16])
    tile = tl.load(x + i[:, None] * 16 + i[None, :], i[:, None] < n)  # load
    if HOW == "store":
        tiles.store([0, 0], tile)  # store
    elif HOW == "scatter":
        tiles.scatter(tile, i, 0)  # scatter
    else:
        tiles.atomic_max([0, 0], tile)  # maximum


@pytest.mark.parametrize("how", ["store", "scatter", "maximum"])
def test_a_descriptor_keeps_out_the_lanes_beyond_its_tensor(findings, notices, how):
    def launch_with(extent):
        return lambda: through_descriptor[(1,)](np.ones(256, np.int32), np.zeros(256, np.int32), 10, extent, how)

    assert (findings(launch_with(10), check="init"), notices()) == ((), 0)
    assert summary(findings(launch_with(11), check="init")) == {("init", "load", how)}
