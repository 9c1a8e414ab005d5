"""A launch with each kind of value that a recording can hold."""

import enum
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Pair(NamedTuple):
    first: int
    second: int


class Colour(enum.Enum):
    RED = 1


@triton.jit
def double(x):
    return 2 * x


@triton.jit
def mix(table, tiles, factor, plain, named, count, HELPER: tl.constexpr, TYPE: tl.constexpr, COLOUR: tl.constexpr):
    out = tl.load(table).to(tl.pointer_type(TYPE))
    tl.store(out + tl.arange(0, 16), HELPER(tiles.load([0])) * factor + plain[0] + named.second + count)


out = torch.full((16,), 14.0, device="cuda")  # the result, which the launch stores again
table = torch.tensor([out.data_ptr()], device="cuda")
tiles = TensorDescriptor.from_tensor(torch.ones(16, device="cuda"), [16])
mix[(1,)](table, tiles, 0.5, (2, 3), Pair(4, 5), 6, double, tl.float32, Colour.RED, num_warps=1)
