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

IN_ROWS = gl.BlockedLayout([1, 1], [2, 32], [4, 1], [1, 0])
IN_COLUMNS = gl.BlockedLayout([1, 1], [32, 2], [1, 4], [0, 1])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])


@gluon.jit
def offsets(layout: gl.constexpr, size: gl.constexpr = 32):
    rows, columns = gl.arange(0, size, gl.SliceLayout(1, layout)), gl.arange(0, size, gl.SliceLayout(0, layout))
    return size * rows[:, None] + columns[None, :]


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
    assert (trip["moves"], conversion["cost"]["bank_conflicts"]) == ("waves", 0)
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


def test_operations_on_one_line_are_told_apart(each_gpu):
    a, out = np.ones(4 * 4096, np.float16), np.zeros(64, np.float32)
    with explain() as explanation:
        product[(1,)](a, a, out)
    (kernel,) = explanation.as_json()["kernels"]
    trips = [transfer for transfer in kernel["transfers"] if transfer["kind"] == "round trip"]
    assert sorted(trip["destination"][:22] for trip in trips) == ["#ttg.dot_op<{opIdx = 0", "#ttg.dot_op<{opIdx = 1"]
    assert sum(transfer["cost"]["lds_passes"] for transfer in kernel["transfers"]) == kernel["cost"]["lds_passes"]
    assert (out == 64 * 256).all() and kernel["cost"]["instructions"]


@gluon.jit
def read_back(x, out, layout: gl.constexpr, shared: gl.constexpr):
    buffer = gl.allocate_shared_memory(x.dtype.element_ty, [64, 64], shared, gl.load(x + offsets(layout, 64)))
    tile = buffer.load(layout)  # loads
    gl.store(x + offsets(layout, 64), tile)
    gl.store(out, gl.bank_conflicts(tile.type, buffer.type))


@pytest.mark.skipif(RELEASE < (3, 9), reason="older releases count with NVIDIA's banks")
@pytest.mark.parametrize(
    ("target", "width", "lanes", "phases"),
    [
        ("gfx942", 1, [64, 1], 1),
        ("gfx942", 1, [16, 4], 4),
        ("gfx942", 2, [32, 2], 8),
        ("gfx942", 4, [16, 4], 2),
        ("gfx950", 1, [64, 1], 16),
        ("gfx950", 2, [8, 8], 1),
        ("gfx1201", 2, [32, 1], 4),
        ("gfx1201", 4, [32, 1], 8),
    ],
)
def test_gluons_count_agrees(target, width, lanes, phases):
    layout, out = gl.BlockedLayout([1, width], lanes, [1, 4], [0, 1]), np.zeros(1, np.int32)
    shared = gl.SwizzledSharedLayout(width, 1, phases, [1, 0])
    (kernel,) = explained(lambda: read_back[(1,)](np.zeros(4096, np.float32), out, layout, shared), target)
    (load,) = [line for line in kernel["lines"] if line["text"].endswith("# loads")]
    assert load["cost"]["worst_conflict"] == out[0] + 1


@pytest.mark.parametrize("options", [{"engine": "tl"}, {"check": "race"}])
def test_what_cannot_be_measured_is_refused(options):
    with pytest.raises(emu.UsageError, match="layout debugger"):
        explained(lambda: product[(1,)](*[np.ones(4 * 4096, np.float16)] * 2, np.zeros(64, np.float32)), **options)
