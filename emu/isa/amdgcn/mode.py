"""The float controls in a wave's MODE register (CDNA3 manual, 3.5; CDNA5 manual, 3.4.3 and 7.2.3.1)."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from emu.fp_formats.rounding import Rounding
from emu.isa.amdgcn.parse.assembly import Assembly
from emu.native.lanes import Lanes
from emu.targets import Feature, Target

_ROUNDINGS = (Rounding.NEAREST_EVEN, Rounding.UP, Rounding.DOWN, Rounding.TOWARD_ZERO)
_FP16_OVERFLOW = 23
MODELLED_BITS = 0x3FF | 1 << _FP16_OVERFLOW
MODE_COUNT = 2048


@dataclass(frozen=True)
class Mode:
    register: int = 0x3F0
    is_gfx11: bool = False  # or later
    is_gfx12: bool = False  # which has no IEEE and clamp bits

    @classmethod
    @cache
    def numbered(cls, number: int) -> "Mode":
        """The reverse of `mode_number`."""
        return cls((number & 0x3FF) | ((number >> 10) << _FP16_OVERFLOW))

    @classmethod
    def at_start(cls, assembly: Assembly, target: Target) -> "Mode":
        has_ieee_bits = int(target.has(Feature.BEFORE_GFX12))
        # Each with its lowest bit, its width and its default.
        fields = (
            ("float_round_mode_32", 0, 2, 0),
            ("float_round_mode_16_64", 2, 2, 0),
            ("float_denorm_mode_32", 4, 2, 0),
            ("float_denorm_mode_16_64", 6, 2, 3),
            ("dx10_clamp", 8, 1, has_ieee_bits),
            ("ieee_mode", 9, 1, has_ieee_bits),
            ("fp16_overflow", _FP16_OVERFLOW, 1, 0),
        )
        return cls(sum(assembly.setting(name, default, bits) << lowest for name, lowest, bits, default in fields))

    def _field(self, lowest: int, dtype: Any) -> int:
        return self.register >> (lowest if dtype == np.float32 else lowest + 2) & 3

    def rounding(self, dtype: Any) -> Rounding:
        return _ROUNDINGS[self._field(0, dtype)]

    def flushes_inputs(self, dtype: Any) -> bool:
        return not self._field(4, dtype) & 1

    def flushes_results(self, dtype: Any) -> bool:
        return not self._field(4, dtype) & 2

    @property
    def clamps_nan(self) -> bool:
        return self.is_gfx12 or bool(self.register >> 8 & 1)

    @property
    def ieee(self) -> bool:
        return not self.is_gfx12 and bool(self.register >> 9 & 1)

    def scales_results(self, dtype: Any) -> bool:
        """Whether an output modifier counts (CDNA3 manual, 6.2.2)."""
        return self.is_gfx12 or (not self.ieee and self.flushes_results(dtype))

    @property
    def fp16_overflow(self) -> bool:
        return bool(self.register >> _FP16_OVERFLOW & 1)


def mode_number(register: Lanes) -> Lanes:
    """The modelled bits, packed into a number below MODE_COUNT."""
    return (register & 0x3FF) | ((register >> _FP16_OVERFLOW & 1) << 10)
