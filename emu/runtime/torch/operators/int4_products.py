"""Products with 4-bit weights, packed in the order of ATen/native/cuda/int4mm.cu, which differs by vendor."""

import math

import torch
from torch import Tensor

from emu.errors import UnsupportedError
from emu.runtime.torch.operators.conventions import rounded_up
from emu.runtime.torch.operators.hardware import has, is_nvidia
from emu.runtime.torch.operators.registry import Function, kernel
from emu.targets import Feature


def _layout(rows: int, outer_tiles: int, words: int) -> tuple[list[int], list[int]]:
    """The sizes into which the weights' two dimensions are split, and the order in which those are stored.

    A word holds eight weights of one lane of the matrix unit: first the four with even columns, then the others.
    """
    if is_nvidia():
        return [rows // 8, 8, outer_tiles, words, 4, 4, 2], [0, 2, 1, 5, 3, 6, 4]
    if not has(Feature.GFX9):
        raise RuntimeError("int4 weights are only supported on AMD gpu arch greater than or equal to CDNA2")
    if rows % 16:
        raise UnsupportedError("on an AMD GPU, int4 weights that do not fill tiles of 16 rows are unsupported")
    return [rows // 16, 16, outer_tiles, words, 2, 4, 2, 2], [0, 2, 5, 1, 3, 7, 4, 6]


@kernel("_convert_weight_to_int4pack.default")
def _pack(_: Function, pairs: Tensor, inner_tiles: int) -> Tensor:
    if pairs.dim() != 2 or pairs.dtype != torch.uint8 or not pairs.is_contiguous():
        raise RuntimeError("the weights must be a contiguous matrix of uint8")
    if inner_tiles not in (2, 4, 8) or pairs.size(1) % (8 * inner_tiles):
        raise RuntimeError("innerKTiles must be 2, 4 or 8, and 16 * innerKTiles must divide the number of columns")
    rows, outer_tiles, words = rounded_up(len(pairs), 8), pairs.size(1) // (8 * inner_tiles), inner_tiles // 2
    sizes, order = _layout(rows, outer_tiles, words)
    pairs = torch.constant_pad_nd(pairs, (0, 0, 0, rows - len(pairs)))
    stored = torch.stack([pairs >> 4, pairs & 15], -1).view(sizes).permute(order).flatten()
    return (stored[::2] | (stored[1::2] << 4)).view(torch.int32).view(rows // 8, outer_tiles, 32, words)


def _unpacked(packed: Tensor) -> Tensor:
    rows = 8 * len(packed)
    sizes, order = _layout(rows, packed.size(1), packed.size(3))
    weights, pairs = torch.empty(sizes, dtype=torch.uint8), packed.view(torch.uint8)
    stored = weights.permute(order)
    stored.copy_(torch.stack([pairs & 15, pairs >> 4], -1).view(stored.shape))
    return weights.view(rows, math.prod(sizes[2:]))


@kernel("_weight_int4pack_mm.default")
def _multiply(_: Function, left: Tensor, packed: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    if left.dim() != 2 or left.dtype != torch.bfloat16 or not left.is_contiguous():
        raise RuntimeError("the left operand must be a contiguous matrix of bfloat16")
    if packed.dim() != 4 or packed.dtype != torch.int32 or packed.size(2) != 32 or not packed.is_contiguous():
        raise RuntimeError("the weights must come from _convert_weight_to_int4pack")
    if group_size not in (32, 64, 128, 256) or left.size(1) % group_size:
        raise RuntimeError("qGroupSize must be 32, 64, 128 or 256, and divide the number of columns")
    shape = (left.size(1) // group_size, 8 * len(packed), 2)
    if scales_and_zeros.shape != shape or scales_and_zeros.dtype != torch.bfloat16:
        raise RuntimeError(f"qScaleAndZeros must be bfloat16 of shape {shape}")
    codes = _unpacked(packed)
    if codes.size(1) != left.size(1):
        raise RuntimeError(f"the weights have {codes.size(1)} columns, and the left operand has {left.size(1)}")
    scales, zeros = scales_and_zeros.float().transpose(0, 1).split(1, -1)
    # The matrix unit takes the weights as bfloat16.
    weights = (codes.unflatten(1, (-1, group_size)).float().sub_(8) * scales + zeros).flatten(1).bfloat16()
    return (left.float() @ weights.float().t()).bfloat16()
