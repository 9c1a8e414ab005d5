"""The kernel arguments that a tensor descriptor made on the host becomes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from emu.errors import UsageError
from emu.isa.amdgcn.memory.tensor_descriptor import MAX_RANK, describe_tensor


@dataclass(frozen=True)
class HardwareDescriptor:
    """For tensor DMA. `layout` is the compiler's record of the block and its padding in LDS."""

    source: Any
    layout: Mapping[str, Any]

    def encode(self, address: int, wave_count: int) -> bytes:
        shape, strides, size = self.source.shape, self.source.strides, self.layout["elem_bits"] // 8
        paddings = self.layout.get("interval_padding_pairs") or [(0, 0)]
        if len(shape) > MAX_RANK or len(paddings) > 1:
            raise UsageError(f"tensor DMA takes up to {MAX_RANK} dimensions and one interval of padding")
        ((interval, amount),) = paddings
        tile = _share_of_one_wave(self.layout["block_size"], wave_count)
        return describe_tensor(
            address, size, shape[::-1], strides[-2::-1], tile[::-1], (interval * size, amount * size)
        )


def _share_of_one_wave(block: list[int], wave_count: int) -> list[int]:
    """Waves divide the outermost axis first."""
    tile = []
    for size in block:
        waves = min(wave_count, 1 << (size.bit_length() - 1))
        tile.append(-(-size // waves))
        wave_count //= waves
    return tile


def decompose(descriptor: Any, layout: Mapping[str, Any] | None) -> Iterator[tuple[str, Any]]:
    """Types and values. Without a layout there is no tensor DMA, and the shape and strides are given twice."""
    if layout:
        yield "descriptor", HardwareDescriptor(descriptor, layout)
    else:
        yield "*", descriptor.base
        yield from (("i64", part) for part in (*descriptor.shape, *descriptor.strides))
        yield "i1", descriptor.padding == "nan"
        if hasattr(descriptor, "round_f32_to_tf32"):
            yield "i1", descriptor.round_f32_to_tf32
    yield from (("i32", size) for size in descriptor.shape)
    yield from (("i64", stride) for stride in descriptor.strides)
