"""The words for tensor DMA (TDM) that a tensor descriptor made on the host becomes."""

from collections.abc import Mapping
from typing import Any

from emu.errors import UsageError
from emu.isa.amdgcn.memory.tensor_descriptor import MAX_RANK, describe_tensor


def encode_host_descriptor(address: int, descriptor: Any, layout: Mapping[str, Any], wave_count: int) -> bytes:
    """`layout` is the compiler's record of the block and its padding in LDS."""
    shape, strides, size = descriptor.shape, descriptor.strides, layout["elem_bits"] // 8
    paddings = layout.get("interval_padding_pairs") or [(0, 0)]
    if len(shape) > MAX_RANK or len(paddings) > 1:
        raise UsageError(f"tensor DMA takes up to {MAX_RANK} dimensions and one interval of padding")
    ((interval, amount),) = paddings
    tile = _part_of_one_wave(layout["block_size"], wave_count)
    return describe_tensor(address, size, shape[::-1], strides[-2::-1], tile[::-1], (interval * size, amount * size))


def _part_of_one_wave(block: list[int], wave_count: int) -> list[int]:
    """Waves divide the outermost axis first."""
    tile = []
    for size in block:
        waves = min(wave_count, 1 << (size.bit_length() - 1))
        tile.append(-(-size // waves))
        wave_count //= waves
    return tile
