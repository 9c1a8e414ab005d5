"""Gathers along either axis of a matrix as torch.gather does, with tl.gather on a tile that spans that axis."""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# Values are only moved.
TOLERANCE = 0.0


@triton.jit
def locate_tile(rows, columns, AXIS: tl.constexpr, SPAN: tl.constexpr, BLOCK: tl.constexpr):
    along, across = tl.arange(0, SPAN), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if AXIS == 0:
        row, column = along[:, None], across[None, :]
    else:
        row, column = across[:, None], along[None, :]
    return row * columns + column, (row < rows) & (column < columns)


@triton.jit
def gather_kernel(
    source, indices, out, rows, columns, out_rows, out_columns,
    AXIS: tl.constexpr, SPAN: tl.constexpr, OUT_SPAN: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    index, inside = locate_tile(rows, columns, AXIS, SPAN, BLOCK)
    out_index, out_inside = locate_tile(out_rows, out_columns, AXIS, OUT_SPAN, BLOCK)
    picks = tl.load(indices + out_index, out_inside, other=0)
    tl.store(out + out_index, tl.gather(tl.load(source + index, inside), picks, AXIS), out_inside)


def gather(source: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    """The int32 `indices` have the source's length on the other axis."""
    out = torch.empty_like(indices, dtype=source.dtype)
    span, out_span = (triton.next_power_of_2(tensor.shape[axis]) for tensor in (source, out))
    grid = (triton.cdiv(source.shape[1 - axis], 8),)
    gather_kernel[grid](source, indices, out, *source.shape, *out.shape, axis, span, out_span, BLOCK=8)
    return out


def reference(source: torch.Tensor, axis: int, indices: torch.Tensor) -> torch.Tensor:
    return source.cpu().double().gather(axis, indices.cpu().long())


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(37, 101, device="cuda")
    for axis, shape in enumerate([(50, 101), (37, 23)]):
        picks = torch.randint(x.shape[axis], shape, dtype=torch.int32, device="cuda")
        verify(f"gather along axis {axis}", gather(x, axis, picks), reference(x, axis, picks), TOLERANCE)
