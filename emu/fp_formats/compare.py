"""Comparison in units in the last place."""

from typing import Any

import numpy as np

from emu.errors import UsageError
from emu.fp_formats.arrays import Array, as_array, as_codes, as_floats
from emu.fp_formats.codec import decode, encode
from emu.fp_formats.formats import Format, get_format

_SHOWN = 5


def ulp_distance(actual: Any, expected: Any, fmt: Any = None) -> Array:
    """How many steps of the format lie between each pair, as float64.

    The format is by default that of `actual`, whose values it must hold; `expected` is rounded to it. Unsigned
    integers count as codes. Zeros are equal, and so are NaNs. A NaN or infinity is infinitely far from all else.
    """
    fmt, *codes = _as_code_pair(actual, expected, fmt)
    return _distance(codes[0], codes[1], fmt)


def assert_close(actual: Any, expected: Any, fmt: Any = None, *, ulps: float = 0, atol: float = 0) -> None:
    """Fails unless each pair is within `ulps` (see `ulp_distance`) or within `atol`, and shows the worst."""
    __tracebackhide__ = True
    fmt, got, wanted = _as_code_pair(actual, expected, fmt)
    distance = _distance(got, wanted, fmt)
    with np.errstate(invalid="ignore"):
        gap = np.abs(decode(got, fmt).astype(np.float64) - decode(wanted, fmt))
    is_wrong = ~((distance <= ulps) | (gap <= atol))
    if not is_wrong.any():
        return
    wrong = np.flatnonzero(is_wrong)
    lines = [f"{len(wrong)} of {got.size} {fmt.name} values differ by more than {ulps} ULP. The worst:"]
    for flat in wrong[np.argsort(-distance.ravel()[wrong], kind="stable")][:_SHOWN]:
        index = tuple(map(int, np.unravel_index(flat, got.shape)))
        lines.append(
            f"  at {list(index)}: got {describe_code(int(got[index]), fmt)}, "
            f"expected {describe_code(int(wanted[index]), fmt)}, {distance[index]:.0f} ULP apart"
        )
    raise AssertionError("\n".join(lines))


def bit_fields(code: int, fmt: Format) -> str:
    """Sign, exponent and fraction in binary."""
    digits = f"{code:0{fmt.bits}b}"
    start = int(fmt.is_signed)
    end = start + fmt.exponent_bits
    return " ".join(filter(None, (digits[:start], digits[start:end], digits[end : end + fmt.fraction_bits])))


def hexadecimal(code: int, fmt: Format) -> str:
    return f"0x{code:0{2 * fmt.dtype.itemsize}x}"


def describe_code(code: int, fmt: Format) -> str:
    return f"{float(decode(code, fmt))!r} ({hexadecimal(code, fmt)} = {bit_fields(code, fmt)})"


def _as_code_pair(actual: Any, expected: Any, name: Any) -> tuple[Format, Array, Array]:
    actual, expected = as_array(actual), as_array(expected)
    if name is None and (actual.dtype.kind in "iub" or actual.dtype == np.float64):
        raise UsageError(f"name the format: it cannot be told from an array of {actual.dtype}")
    fmt = get_format(actual.dtype if name is None else name)
    if actual.shape != expected.shape and expected.ndim:
        raise UsageError(f"the shapes differ: {actual.shape} against {expected.shape}")
    got, wanted = (_codes(array, fmt) for array in (actual, np.broadcast_to(expected, actual.shape)))
    if actual.dtype.kind != "u":
        # Rounding them would hide the very error that is being looked for.
        values = as_floats(actual)
        for value in values[(decode(got, fmt) != values) & ~np.isnan(values)]:
            raise UsageError(f"actual holds {float(value)!r}, which is not a value of {fmt.name}")
    return fmt, got, wanted


def _codes(array: Array, fmt: Format) -> Array:
    return as_codes(array, fmt) if array.dtype.kind == "u" or array.dtype == fmt.dtype else encode(array, fmt)


def _distance(first: Array, second: Array, fmt: Format) -> Array:
    def rank(codes: Array) -> Array:
        unpadded = codes.astype(np.int64) >> fmt.padding_bits
        return np.where(unpadded & fmt.sign_bit, fmt.sign_bit - unpadded, unpadded)

    a, b = decode(first, fmt), decode(second, fmt)
    steps = np.where(np.isfinite(a) & np.isfinite(b), np.abs(rank(first) - rank(second)), np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, steps)
