"""Results that a GPU gives with other strides, shapes or places than a CPU."""

from typing import Any

from torch import Tensor

from emu.runtime.torch.operators.registry import Function, kernel
from emu.runtime.torch.placement import bind_to_host


@kernel("_pack_padded_sequence.default")
def _pack_padded_sequence(pack: Function, *args: Any) -> tuple[Tensor, Tensor]:
    packed, batch_sizes = pack(*args)
    return packed, bind_to_host(batch_sizes)
