import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import emu
from emu.layout_debugger import explain
from tests.support.layouts import COLUMNS, ROWS
from tests.support.release import RELEASE
from tests.support.targets import on_each_gpu

IN_ROWS = gl.BlockedLayout([1, 1], [2, 32], [4, 1], [1, 0])
IN_COLUMNS = gl.BlockedLayout([1, 1], [32, 2], [1, 4], [0, 1])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])


@gluon.jit
def offsets(layout: gl.constexpr):
    rows, columns = gl.arange(0, 32, gl.SliceLayout(1, layout)), gl.arange(0, 32, gl.SliceLayout(0, layout))
    return 32 * rows[:, None] + columns[None, :]


@gluon.jit
def two_ways(x, first: gl.constexpr, second: gl.constexpr, shared: gl.constexpr, transposes: gl.constexpr):
    tile = gl.convert_layout(gl.load(x + offsets(second)), first)  # converts
    buffer = gl.allocate_shared_memory(gl.float32, [32, 32], shared, tile)  # stores
    view = buffer.permute([1, 0]) if transposes else buffer
    gl.store(x + offsets(second), view.load(second))  # loads


def marks(transfer):
    return [line["text"].rpartition("# ")[2] for line in transfer["lines"]]


def explained(launch, target="gfx942", **options):
    with emu.device(target, **options), explain() as explanation:
        launch()
    return explanation.as_json()["kernels"]


@pytest.mark.each_release
def test_transfers_with_their_lines_layouts_and_costs():
    x = np.arange(1024, dtype=np.float32)
    (kernel,) = explained(lambda: [two_ways[(1,)](x, IN_ROWS, IN_COLUMNS, PLAIN, False) for _ in range(3)])
    trip, conversion = kernel["transfers"]
    assert (x == np.arange(1024)).all() and kernel["launches"] == 3
    assert (trip["kind"], marks(trip), trip["source"], trip["destination"]) == (
        "round trip",
        ["stores", "loads"],
        ROWS,
        COLUMNS,
    )
    assert (conversion["kind"], marks(conversion), conversion["source"]) == ("conversion", ["converts"], COLUMNS)
    # Each of 32 columns lies in one bank, and is read in 32 passes.
    cost = trip["cost"]
    assert (cost["bank_conflicts"], cost["worst_conflict"], cost["lds_bytes"]) == (3 * 32 * 31, 32, 4096)
    assert trip["moves"] == "waves"
    assert conversion["cost"]["bank_conflicts"] == 0 or RELEASE < (3, 8)  # which swizzle its scratch worse
    assert kernel["lines"][0]["text"].endswith("# loads") and kernel["lines"][0]["cost"]["lds_passes"] == 3 * 1024


def test_after_a_transposing_view_the_ends_are_not_compared():
    (kernel,) = explained(lambda: two_ways[(1,)](np.zeros(1024, np.float32), IN_ROWS, IN_COLUMNS, PLAIN, True))
    (trip,) = [transfer for transfer in kernel["transfers"] if transfer["kind"] == "round trip"]
    assert (trip["moves"], trip["cost"]["bank_conflicts"]) == (None, 0)


@triton.jit
def product(a, b, out):
    index = 64 * tl.arange(0, 64)[:, None] + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for step in range(4):
        total += tl.dot(tl.load(a + 4096 * step + index), tl.load(b + 4096 * step + index))
    tl.store(out + tl.arange(0, 64), tl.sum(total, 0))


@on_each_gpu(quick=("gfx942", "gfx1201", "gfx1250"))
def test_operations_on_one_line_are_told_apart(each_gpu):
    a, out = np.ones(4 * 4096, np.float16), np.zeros(64, np.float32)
    with explain() as explanation:
        product[(1,)](a, a, out)
    (kernel,) = explanation.as_json()["kernels"]
    trips = [transfer for transfer in kernel["transfers"] if transfer["kind"] == "round trip"]
    assert sorted(trip["destination"][:22] for trip in trips) == ["#ttg.dot_op<{opIdx = 0", "#ttg.dot_op<{opIdx = 1"]
    assert sum(transfer["cost"]["lds_passes"] for transfer in kernel["transfers"]) == kernel["cost"]["lds_passes"]
    assert (out == 64 * 256).all() and kernel["cost"]["instructions"]


def test_the_tl_engine_is_refused():
    with pytest.raises(emu.UsageError, match="layout debugger"):
        explained(lambda: product[(1,)](*[np.ones(4 * 4096, np.float16)] * 2, np.zeros(64, np.float32)), engine="tl")
