"""Blocks of narrow values that share a scale: OCP microscaling (MX) and NVFP4."""

from typing import Any, NamedTuple

import numpy as np

from emu.errors import UsageError
from emu.fp_formats.arrays import Array, as_codes, as_floats, axis_last, grouped, ungrouped
from emu.fp_formats.codec import decode, encode
from emu.fp_formats.formats import E2M1, E4M3FN, E8M0, F16, MX_FORMATS, Format, Specials, get_format

MX_BLOCK = 32
NVFP4_BLOCK = 16
_INT8_UNIT = 2.0**-6  # an MXINT8 element is a two's complement byte times this (OCP Microscaling Formats 1.0, 5.3.4)
# This has its spacing and its largest value. The codes differ, and so it is not among the public formats.
_INT8 = Format("int8", 1, 6, 1, Specials.NONE, "int8")


class Blocks(NamedTuple):
    codes: Array  # one uint8 per value, not packed
    scales: Array  # one uint8 code per block; the same shape but for the blocks' axis


def quantize_mx(
    x: Any,
    fmt: Any,
    axis: int = -1,
    *,
    scale_rounding: str = "down",
    rounding: str = "nearest_even",
    random_bits: Any = None,
) -> Blocks:
    """Blocks of 32 along `axis`, each with an e8m0 scale. A block with a NaN or an infinity gets a NaN scale.

    scale_rounding: "down" is the OCP rule, which puts the largest value in the top binade and may clip it.
        "up" takes the smallest scale that clips nothing.
    """
    fmt, (blocks, largest) = mx_format(fmt), _split(x, axis, MX_BLOCK)
    if scale_rounding not in ("down", "up"):
        raise UsageError(f"unknown scale_rounding {scale_rounding!r}; it is 'down' or 'up'")
    exponent = np.frexp(largest)[1] - 1 - fmt.highest_exponent
    if scale_rounding == "up":
        exponent = exponent + (np.ldexp(largest, -exponent) > fmt.max)
    exponent = np.clip(np.where(largest == 0, -E8M0.bias, exponent), -E8M0.bias, E8M0.bias)
    scales = encode(np.where(np.isfinite(largest), np.ldexp(1.0, exponent), np.nan), E8M0)
    return _join(blocks, scales, decode(scales, E8M0), fmt, axis, rounding, random_bits)


def dequantize_mx(codes: Any, scales: Any, fmt: Any, axis: int = -1) -> Array:
    """As float64, since a scaled value may lie outside float32's range."""
    return _scaled(codes, mx_format(fmt), scales, E8M0, axis, MX_BLOCK)


def quantize_nvfp4(
    x: Any, axis: int = -1, *, tensor_scale: float = 1.0, rounding: str = "nearest_even", random_bits: Any = None
) -> Blocks:
    """Blocks of 16 e2m1 values along `axis`, each with the e4m3fn scale nearest to max|x| / (6 * tensor_scale).

    As in torchao, a scale is never zero or subnormal.
    """
    (blocks, largest), tensor_scale = _split(x, axis, NVFP4_BLOCK), _positive(tensor_scale)
    wanted = np.maximum(largest / (E2M1.max * tensor_scale), E4M3FN.smallest_normal)
    scales = encode(np.where(np.isfinite(largest), wanted, np.nan), E4M3FN, saturate=True)
    divisors = decode(scales, E4M3FN).astype(np.float64) * tensor_scale
    return _join(blocks, scales, divisors, E2M1, axis, rounding, random_bits)


def dequantize_nvfp4(codes: Any, scales: Any, axis: int = -1, *, tensor_scale: float = 1.0) -> Array:
    """As float64."""
    return _scaled(codes, E2M1, scales, E4M3FN, axis, NVFP4_BLOCK) * _positive(tensor_scale)


def mx_format(name: Any) -> Format:
    if name is _INT8 or name is np.int8 or str(name).lower() in ("int8", "torch.int8"):
        return _INT8
    fmt = get_format(name)
    if fmt not in MX_FORMATS:
        known = ", ".join(item.name for item in (*MX_FORMATS, _INT8))
        raise UsageError(f"{fmt.name} is not an MX element format; those are {known}")
    return fmt


def _encode_elements(values: Array, fmt: Format, rounding: str, random_bits: Any) -> Array:
    if fmt is not _INT8:
        return encode(values, fmt, rounding, True, random_bits)
    # The subnormals of f16 are evenly spaced, so rounding to them is rounding to integers, in any direction.
    step = F16.smallest_positive
    integers = decode(encode(values * (step / _INT8_UNIT), F16, rounding, True, random_bits), F16) / step
    return np.clip(integers, -128, 127).astype(np.int8).view(np.uint8)


def _decode_elements(codes: Array, fmt: Format) -> Array:
    return codes.view(np.int8) * _INT8_UNIT if fmt is _INT8 else decode(codes, fmt)


def _positive(tensor_scale: float) -> float:
    if not 0 < tensor_scale < np.inf:
        raise UsageError(f"tensor_scale must be positive and finite, not {tensor_scale}")
    return float(tensor_scale)


def _split(x: Any, axis: int, size: int) -> tuple[Array, Array]:
    """The blocks, and the largest magnitude in each."""
    with np.errstate(invalid="ignore"):
        blocks = grouped(axis_last(as_floats(x), axis, size, "values in a block"), size).astype(np.float64)
    return blocks, np.abs(blocks).max(-1, keepdims=True)


def _join(
    blocks: Array, scales: Array, divisors: Array, fmt: Format, axis: int, rounding: str, random_bits: Any
) -> Blocks:
    """Under a NaN scale, the codes are zeros."""
    scaled = np.divide(blocks, divisors, out=np.zeros_like(blocks), where=divisors > 0)
    return Blocks(_encode_elements(ungrouped(scaled, axis), fmt, rounding, random_bits), ungrouped(scales, axis))


def _scaled(codes: Any, fmt: Format, scales: Any, scale_format: Format, axis: int, size: int) -> Array:
    codes, scales = as_codes(codes, fmt), as_codes(scales, scale_format)
    blocks = grouped(axis_last(_decode_elements(codes, fmt), axis, size, "values in a block"), size)
    expected = np.moveaxis(blocks[..., 0], -1, axis).shape
    if scales.shape != expected:
        raise UsageError(f"codes of shape {codes.shape} need scales of shape {expected}, not {scales.shape}")
    factors = np.moveaxis(decode(scales, scale_format), axis, -1)[..., None]
    with np.errstate(invalid="ignore"):
        return ungrouped(blocks.astype(np.float64) * factors, axis)
