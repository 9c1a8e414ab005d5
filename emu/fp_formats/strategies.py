"""Hypothesis strategies that lean toward the inputs on which rounding goes wrong.

They shrink toward 0 and 1, and toward plain ties before their neighbours.
"""

import math
from typing import Any

import numpy as np

from emu.errors import UsageError
from emu.fp_formats.arrays import Array
from emu.fp_formats.blocks import MX_BLOCK, mx_format
from emu.fp_formats.codec import decode, encode
from emu.fp_formats.formats import BF16, F16, F32, Format, get_format

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as numpy_strategies
except ImportError as error:
    raise ImportError("emu.fp_formats.strategies needs Hypothesis: pip install hypothesis") from error

__all__ = ["arrays", "codes", "mx_blocks", "values"]

_SOURCES = (np.dtype(np.float64), F32.dtype, F16.dtype, BF16.dtype)


def codes(fmt: Any, *, allow_nan: bool = True, allow_infinity: bool = True) -> st.SearchStrategy[int]:
    """Any code of the format."""
    fmt = get_format(fmt)
    top = min(fmt.max_code + 2, fmt.sign_bit - 1)
    magnitudes = st.one_of(_magnitude_codes(fmt), st.integers(fmt.max_code, top), st.integers(0, fmt.sign_bit - 1))
    signs = st.sampled_from([0, fmt.sign_bit]) if fmt.is_signed else st.just(0)

    def is_allowed(code: int) -> bool:
        value = decode(code, fmt)
        return bool((allow_nan or not np.isnan(value)) and (allow_infinity or not np.isinf(value)))

    return st.builds(lambda code, sign: (code | sign) << fmt.padding_bits, magnitudes, signs).filter(is_allowed)


def values(
    fmt: Any,
    dtype: Any = np.float32,
    *,
    allow_nan: bool | None = None,
    allow_infinity: bool = True,
    allow_overflow: bool = True,
) -> st.SearchStrategy[float]:
    """Inputs for a rounding to `fmt`, which `dtype` holds exactly.

    allow_nan: by default, if the format has one.
    allow_overflow: whether finite magnitudes may exceed the format's largest.
    """
    fmt, source = get_format(fmt), _source(dtype)
    largest = float(np.finfo(np.float64).max) if source == np.float64 else get_format(source).max
    limit = largest if allow_overflow else _held(min(fmt.max, largest), source, "toward_zero")

    def near(code: int, fraction: float, nudge: int) -> float:
        low = float(decode(code << fmt.padding_bits, fmt))
        gap = 2.0 ** (max((code >> fmt.fraction_bits) - fmt.bias, fmt.lowest_exponent) - fmt.fraction_bits)
        return min(_nudged(_held(min(low + fraction * gap, largest), source), nudge, source), limit)

    anywhere, edges = _magnitude_codes(fmt), st.sampled_from(_edge_codes(fmt))
    magnitudes = [
        st.builds(near, anywhere, st.just(0.5), st.just(0)),
        st.builds(near, anywhere, st.sampled_from([0.5, 0]), st.sampled_from([0, 1, -1])),
        st.builds(near, edges, st.sampled_from([0.5, 0, 1]), st.sampled_from([0, 1, -1])),
        st.builds(near, anywhere, st.floats(0, 1), st.just(0)),
    ]
    specials = [0.0, _nudged(0, 1, source), limit, *[math.inf] * allow_infinity]
    specials += [math.nan] * (fmt.has_nan if allow_nan is None else allow_nan)
    signs = st.sampled_from([1.0, -1.0]) if fmt.is_signed else st.just(1.0)
    return st.builds(math.copysign, st.one_of(*magnitudes, st.sampled_from(specials)), signs)


def arrays(fmt: Any, shape: Any = None, dtype: Any = np.float32, **allowed: Any) -> st.SearchStrategy[Array]:
    """Arrays of `values`. `shape` is a shape or a strategy for one; by default, vectors of 1 to 64."""
    source, elements = _source(dtype), values(fmt, dtype, **allowed)
    shape = st.integers(1, 64) if shape is None else shape
    drawn = numpy_strategies.arrays(np.float64, shape, elements=elements, fill=st.one_of(st.just(0.0), elements))
    return drawn.map(lambda array: array.astype(source))


def mx_blocks(
    fmt: Any, blocks: Any = 1, dtype: Any = np.float32, *, allow_nan: bool = False, allow_infinity: bool = False
) -> st.SearchStrategy[Array]:
    """Inputs for `quantize_mx`, of shape (blocks, 32). `blocks` is a number or a strategy for one.

    One value in each block fixes its scale, often at an edge, so that the others are hard cases once scaled.
    """
    fmt, source = mx_format(fmt), _source(dtype)
    wide = F32 if source == np.float64 else get_format(source)
    lowest, highest = (
        wide.lowest_exponent - wide.fraction_bits - fmt.highest_exponent,
        wide.highest_exponent - fmt.highest_exponent,
    )
    exponents = st.one_of(
        st.integers(-4, min(4, highest)),
        st.integers(lowest, highest),
        st.sampled_from([highest, max(lowest, -127), lowest]),
    )
    top = 2.0**fmt.highest_exponent
    peaks = st.sampled_from(
        [top, fmt.max, top * _nudged(fmt.max / top, 1, source), top * _nudged(2, -1, source), -top, 0.0]
    )
    specials = [*[math.nan] * allow_nan, *[math.inf, -math.inf] * allow_infinity]
    if specials:
        peaks = st.one_of(peaks, st.sampled_from(specials))
    others = arrays(fmt, MX_BLOCK, source, allow_nan=False, allow_infinity=False, allow_overflow=False)

    def scaled(block: Array, peak: float, place: int, exponent: int) -> Array:
        block = block.astype(np.float64)
        block[place] = peak
        return np.ldexp(block if peak else block * 0, exponent).astype(source)

    block = st.builds(scaled, others, peaks, st.integers(0, MX_BLOCK - 1), exponents)
    counts = blocks if isinstance(blocks, st.SearchStrategy) else st.just(blocks)
    rows = counts.flatmap(lambda count: st.lists(block, min_size=count, max_size=count))
    return rows.map(lambda drawn: np.array(drawn, source).reshape(-1, MX_BLOCK))


def _source(dtype: Any) -> np.dtype[Any]:
    is_double = dtype in (np.float64, float, "f64", "float64") or str(dtype) in ("torch.float64", "fp64")
    source = np.dtype(np.float64) if is_double else get_format(dtype).dtype
    if source not in _SOURCES:
        raise UsageError(f"values are drawn as float64, float32, float16 or bfloat16; not {source}")
    return source


def _magnitude_codes(fmt: Format) -> st.SearchStrategy[int]:
    """Finite codes, counted outward from 1.0 so that they shrink toward it."""
    one = fmt.bias << fmt.fraction_bits
    return st.integers(-one, fmt.max_code - one).map(lambda offset: one + offset)


def _edge_codes(fmt: Format) -> list[int]:
    first_normal = 1 << fmt.fraction_bits
    return [0, 1, first_normal - 1, first_normal, fmt.max_code - 1, fmt.max_code]


def _held(value: float, source: np.dtype[Any], rounding: str = "nearest_even") -> float:
    return value if source == np.float64 else float(decode(encode(value, source, rounding), source))


def _nudged(value: float, steps: int, source: np.dtype[Any]) -> float:
    """The magnitude that lies `steps` codes of `source` away."""
    code = int(np.array(value).astype(source).view(f"u{source.itemsize}"))
    return float(np.array(max(code + steps, 0), f"u{source.itemsize}").view(source).astype(np.float64))
