"""`encode` and `decode` on whole arrays."""

from typing import Any

import numpy as np

from emu.errors import UsageError
from emu.fp_formats.arrays import Array, as_array, as_codes, as_floats
from emu.fp_formats.formats import BF16, F16, F32, get_format
from emu.fp_formats.rounding import Rounding, round_to_codes, widen_codes
from emu.native.elementwise import map_lanes
from emu.native.lanes import Lanes, require_subnormals


def encode(x: Any, fmt: Any, rounding: str = "nearest_even", saturate: bool = False, random_bits: Any = None) -> Array:
    """The unsigned codes of `x` in the format, with one rounding.

    rounding: "nearest_even", "toward_zero", "up", "down" or "stochastic".
    saturate: whether overflow and infinity give the largest finite value. Formats with no NaN always do.
    random_bits: for "stochastic", uint8, uint16 or uint32 numbers. Each is read as a fraction in [0, 1) of the
        gap between two codes, and added to the magnitude before it is cut.
    """
    fmt, direction, values = get_format(fmt), _find_rounding(rounding), as_array(x)
    require_subnormals()
    # Halves are widened lane by lane, which saves a pass over memory.
    half = next((source for source in (F16, BF16) if values.dtype == source.dtype), None)
    inputs = [values.view(np.uint16) if half else as_floats(values)]
    if not fmt.has_nan and np.isnan(as_floats(values)).any():
        raise UsageError(f"{fmt.name} has no NaN, but the values hold one")
    if (random_bits is None) == (direction is Rounding.STOCHASTIC):
        raise UsageError("stochastic rounding needs random_bits, and no other rounding takes them")
    if random_bits is not None:
        inputs.append(_as_random_bits(random_bits, values.shape))

    def compute(value: Lanes, random: Lanes = None) -> Lanes:
        if half:
            value = widen_codes(value.astype(np.uint32), half)
        if fmt is F32 or fmt.is_scale or random is not None:
            value = value.astype(np.float64)
        return round_to_codes(value, fmt, direction, bool(saturate), random)

    return map_lanes(f"encode {half} {fmt.name} {direction} {bool(saturate)}", compute, fmt.code_dtype, *inputs)


def decode(codes: Any, fmt: Any) -> Array:
    """The values of unsigned codes, as float32, which holds every one of them exactly."""
    fmt = get_format(fmt)
    return map_lanes(
        f"decode {fmt.name}", lambda code: widen_codes(code.astype(np.uint32), fmt), np.float32, as_codes(codes, fmt)
    )


def _find_rounding(name: str) -> Rounding:
    try:
        return Rounding(name)
    except ValueError:
        raise UsageError(f"unknown rounding {name!r}; the roundings are {', '.join(Rounding)}") from None


def _as_random_bits(given: Any, shape: tuple[int, ...]) -> Array:
    random = as_array(given)
    if random.dtype not in (np.uint8, np.uint16, np.uint32):
        raise UsageError(
            f"random_bits must be uint8, uint16 or uint32, which tells how many there are; not {random.dtype}"
        )
    try:
        return np.broadcast_to(random, shape)
    except ValueError:
        raise UsageError(f"random_bits has shape {random.shape}, which does not fit values of shape {shape}") from None
