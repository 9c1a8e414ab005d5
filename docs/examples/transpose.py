import sys

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

ROWS = gl.constexpr(gl.BlockedLayout([1, 1], [2, 32], [4, 1], [1, 0]))
COLUMNS = gl.constexpr(gl.BlockedLayout([1, 1], [32, 2], [1, 4], [0, 1]))
SHARED = {
    "plain": gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[1, 0]),
    "swizzled": gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=32, order=[1, 0]),
}


@gluon.jit
def indices(layout: gl.constexpr):
    rows, columns = gl.arange(0, 32, gl.SliceLayout(1, layout)), gl.arange(0, 32, gl.SliceLayout(0, layout))
    return rows[:, None], columns[None, :]


@gluon.jit
def transpose(source, out, shared: gl.constexpr):
    row, column = indices(ROWS)
    buffer = gl.allocate_shared_memory(gl.float32, [32, 32], shared, gl.load(source + 32 * row + column))
    tile = buffer.load(COLUMNS)
    row, column = indices(COLUMNS)
    gl.store(out + 32 * column + row, tile)


if __name__ == "__main__":
    source, out = torch.randn(2, 32, 32, device="cuda")
    transpose[(1,)](source, out, SHARED[sys.argv[1]])
    assert torch.equal(out, source.T)
