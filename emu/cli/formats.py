"""`emu formats`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.cli.tables import show_rows
from emu.errors import UsageError
from emu.fp_formats import FORMATS, Format, decode, encode, get_format
from emu.fp_formats.compare import bit_fields, hexadecimal
from emu.fp_formats.rounding import Rounding

_WIDEST_LISTED = 8  # bits; wider formats show their edges alone


def show_formats(words: Sequence[str], saturate: bool, as_json: bool) -> None:
    numbers = [number for number in map(_number, words) if number is not None]
    named = [get_format(word) for word in words if _number(word) is None]
    if numbers:
        rows = [_rounded(number, fmt, saturate) for number in numbers for fmt in named or FORMATS.values()]
    elif saturate:
        raise UsageError("--saturate needs a value to round")
    else:
        rows = [row for fmt in named for row in _codes(fmt)] or [_summary(fmt) for fmt in FORMATS.values()]
    show_rows(rows, as_json)


def _number(word: str) -> float | None:
    try:
        return float.fromhex(word) if "0x" in word.lower() else float(word)
    except (ValueError, OverflowError):
        return None


def _summary(fmt: Format) -> dict[str, Any]:
    facts = ("bits", "exponent_bits", "fraction_bits", "bias", "max", "smallest_normal", "smallest_positive")
    row = {"format": fmt.name} | {fact: getattr(fmt, fact) for fact in facts}
    return row | {"infinity": fmt.has_infinity, "nan": fmt.has_nan, "dtype": fmt.dtype.name}


def _codes(fmt: Format) -> list[dict[str, Any]]:
    codes: Sequence[int] = range(1 << fmt.bits)
    if fmt.bits > _WIDEST_LISTED:
        normal, one, top = 1 << fmt.fraction_bits, fmt.bias << fmt.fraction_bits, fmt.max_code
        edges = (0, 1, normal - 1, normal, one - 1, one, one + 1, top, top + 1, top + 1 + normal // 2, fmt.sign_bit)
        codes = [code << fmt.padding_bits for code in edges]
    return [
        {
            "format": fmt.name,
            "code": hexadecimal(code, fmt),
            "bits": bit_fields(code, fmt),
            "value": float(decode(code, fmt)),
        }
        for code in codes
    ]


def _rounded(value: float, fmt: Format, saturate: bool) -> dict[str, Any]:
    """The code is that of the nearest value. A format without NaN has nothing to show for one."""
    row: dict[str, Any] = {"input": value, "format": fmt.name, "code": None, "bits": None}
    for rounding in (Rounding.NEAREST_EVEN, Rounding.TOWARD_ZERO, Rounding.UP, Rounding.DOWN):
        code = int(encode(value, fmt, rounding, saturate)) if fmt.has_nan or not np.isnan(value) else None
        row[rounding.value] = None if code is None else float(decode(code, fmt))
        if code is not None and rounding is Rounding.NEAREST_EVEN:
            row |= {"code": hexadecimal(code, fmt), "bits": bit_fields(code, fmt)}
    return row
