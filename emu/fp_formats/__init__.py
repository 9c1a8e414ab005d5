"""Narrow float formats to the bit: rounding, packing, scaled blocks and comparison. Loads neither Triton nor torch.

Hypothesis strategies are in `emu.fp_formats.strategies`.
"""

from emu.fp_formats.blocks import Blocks, dequantize_mx, dequantize_nvfp4, quantize_mx, quantize_nvfp4
from emu.fp_formats.codec import decode, encode
from emu.fp_formats.compare import assert_close, ulp_distance
from emu.fp_formats.formats import FORMATS, Format, get_format
from emu.fp_formats.packing import pack, preshuffle_scales, unpack, unshuffle_scales

__all__ = [
    "FORMATS",
    "Blocks",
    "Format",
    "assert_close",
    "decode",
    "dequantize_mx",
    "dequantize_nvfp4",
    "encode",
    "get_format",
    "pack",
    "preshuffle_scales",
    "quantize_mx",
    "quantize_nvfp4",
    "ulp_distance",
    "unpack",
    "unshuffle_scales",
]
