"""Adds overlapping rows into a float16 or bfloat16 signal with atomics.

Triton packs the values of two neighbouring lanes into one atomic when their address is aligned, and otherwise adds
each with compare-and-swap. Either way, a row must leave alone the elements that share a word with its two ends.
"""

import torch
import triton
import triton.language as tl

from kernels.verify import verify

# For whole numbers whose sums stay within 256: both types hold those exactly, in whatever order they are added.
TOLERANCE = 0.0


@triton.jit
def overlap_add_kernel(signal, rows, starts, columns, realign, BLOCK: tl.constexpr):
    start = tl.load(starts + tl.program_id(0))
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK) - tl.where(realign, start & 1, 0)
    inside = (column >= 0) & (column < columns)
    row = tl.load(rows + tl.program_id(0) * columns + column, inside)
    tl.atomic_add(signal + start + column, row, inside, sem="relaxed")


def overlap_add(signal: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor, realign: bool = True) -> torch.Tensor:
    """A copy of the signal with row i added from element starts[i] on.

    `realign` moves a row that starts at an odd element up by one lane, so that all but its ends can be packed.
    """
    count, columns = rows.shape
    out = signal.clone()
    grid = (count, triton.cdiv(columns + 1, 128))
    overlap_add_kernel[grid](out, rows, starts, columns, realign, BLOCK=128, num_warps=2)
    return out


def reference(signal: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
    places = starts.cpu()[:, None] + torch.arange(rows.shape[1])
    return signal.cpu().double().index_add(0, places.flatten(), rows.cpu().double().flatten())


if __name__ == "__main__":
    torch.manual_seed(0)
    odd_starts = 2 * torch.randint(100, (30,), device="cuda") + 1
    for dtype in (torch.float16, torch.bfloat16):
        x, y = (torch.randint(-8, 9, shape, device="cuda").to(dtype) for shape in [(400,), (30, 201)])
        verify(f"{dtype} overlap-add", overlap_add(x, y, odd_starts), reference(x, y, odd_starts), TOLERANCE)
