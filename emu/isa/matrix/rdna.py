"""How the matrix units of RDNA3 and RDNA4 accumulate."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from emu.fp_formats.formats import BF16, F16, F32, Format
from emu.isa.common import floats
from emu.isa.matrix import quick
from emu.isa.matrix.rule import NAN, Factors, Rule, exact_products, round_to, upper_half
from emu.isa.wave import QuickStep
from emu.native.lanes import Lanes, bits, floor_to_int, power_of_two, rarely, signed

# What a NaN among A and B gives, as the float32 with the same leading bits.
_INPUT_NANS = {
    fmt: np.uint32(code).view(np.float32) for fmt, code in ((F32, 0xFFC00A3D), (F16, 0xFFC7A000), (BF16, 0xFFFD0000))
}
_LOWEST_GRID = -400  # below any term; stands in where all are zero


def _with_specials(result: Lanes, a: Factors, b: Factors, c: Lanes, fmt: Format, invalid: Lanes) -> Lanes:
    """From the weakest rule to the strongest."""
    of_products = reduce(np.add, (np.where(np.isfinite(term), 0, term) for term in exact_products(a, b)))
    with_c = (of_products + np.where(np.isfinite(c), 0, c)).astype(np.float32)
    result = np.where(with_c == 0, result, np.where(np.isnan(with_c), invalid, with_c))
    result = np.where(np.isnan(c), floats.quiet(c), result)
    result = np.where(np.isnan(of_products), invalid, result)
    return np.where(reduce(np.bitwise_or, (np.isnan(item.value) for item in (*a, *b))), _INPUT_NANS[fmt], result)


def _on_grid(value: Lanes, grid: Lanes) -> Lanes:
    """floor(value / 2^grid)"""
    return np.floor(value * power_of_two(-grid, np.float64)).astype(np.int32)


def _scaled(units: Lanes, grid: Lanes, c: Lanes) -> Lanes:
    """A quick step's float32 result. Two factors, because the grid may lie below the normal numbers."""
    result = units.astype(np.float32) * 2.0**-26 * power_of_two(grid + 26, np.float32)
    return rarely(~np.isfinite(c), result, lambda: np.where(np.isnan(c), floats.quiet(c), c))


def _quick_rdna3_step(left: Sequence[Lanes], right: Sequence[Lanes], c: Lanes) -> Lanes:
    a, b, c = quick.Packed.of(left), quick.Packed.of(right), floats.flush(c)
    products = [x * y for x, y in zip(a.values, b.values, strict=True)]
    c_units, c_exponent = quick.units_of(np.abs(c), 26)
    # A product's leading bit is never far enough above its nominal exponent to matter.
    grid = np.maximum(quick.largest_exponent(a.pairs, b.pairs) - 24, c_exponent - 26)
    scale, sign = power_of_two(-np.maximum(grid, -126), np.float32), signed(c) >> 31
    cut = [(np.abs(term) * scale).astype(np.int32) ^ (signed(term) >> 31) ^ sign for term in products]
    units = reduce(np.add, cut, c_units >> (grid - (c_exponent - 26)))
    is_zero = (bits(c) | bits(products[0]) | bits(products[1])) << 1 == 0
    return _scaled(np.where(is_zero, 0, (units ^ sign) - sign), grid, c)


def rdna3_rule(inputs: Format, result: Format, saturate: bool) -> Rule:
    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        if inputs is BF16:
            a, b = ([item._replace(value=floats.flush(item.value)) for item in side] for side in (a, b))
        c = c if result is F16 else floats.flush(c)
        products = exact_products(a, b)
        terms = [c.astype(np.float64), *products]
        nominal = [
            np.where(product == 0, _LOWEST_GRID, x.exponent + y.exponent - 24)
            for product, x, y in zip(products, a, b, strict=True)
        ]
        grid = reduce(np.maximum, [*nominal, *(floats.exponent_field(term) - 1023 - 26 for term in terms)])
        grid = np.maximum(grid, -40 if result is F16 else _LOWEST_GRID)
        is_negative = signed(c) < 0
        # A term of the other sign is complemented, not negated, so even small integers do not add exactly.
        units = reduce(
            np.add,
            (_on_grid(np.abs(term), grid) ^ -((signed(term) < 0) ^ is_negative).astype(np.int32) for term in terms),
        )
        units = np.where((terms[0] == 0) & (terms[1] == 0) & (terms[2] == 0), 0, np.where(is_negative, -units, units))
        if result is F16:
            total = round_to(units * power_of_two(grid, np.float64), F16, saturate)
        else:
            rounded = units.astype(np.float32) * power_of_two(grid, np.float64)
            total = np.where(np.abs(rounded) < F32.smallest_normal, 0, rounded).astype(np.float32)
        return _with_specials((upper_half(total) if result is BF16 else total) + 0.0, a, b, c, result, NAN)

    quick_step = QuickStep(quick.are_moderate, partial(quick.pack, 1), _quick_rdna3_step)
    return Rule(2, step, quick_step if result is F32 else None)


def rdna4_rule(inputs: Format, result: Format, saturate: bool, groups: int = 2) -> Rule:
    size = 4 if inputs.bits == 8 else 2

    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        products, sums = exact_products(a, b), []
        exponents = [x.exponent + y.exponent for x, y in zip(a, b, strict=True)]
        for first in range(0, len(products), size):
            fine = np.maximum(reduce(np.maximum, exponents[first : first + size]) - 24, _LOWEST_GRID)
            sums.append((reduce(np.add, (_on_grid(product, fine) for product in products[first : first + size])), fine))
        c_exponent = np.maximum(floats.exponent_field(c) - 127, result.lowest_exponent)
        grid = reduce(np.maximum, (fine for _, fine in sums), c_exponent - 26)
        unit = power_of_two(grid, np.float64)
        kept_c = np.where((np.abs(c) < unit) & (grid > result.lowest_exponent), 0, c)
        total = reduce(np.add, (units >> (grid - fine) for units, fine in sums), _on_grid(kept_c, grid)) * unit
        rounded = round_to(total, F16 if result is F16 else F32, saturate) + 0.0
        invalid = _INPUT_NANS[F32] if inputs.bits == 8 else NAN
        return _with_specials(upper_half(rounded) if result is BF16 else rounded, a, b, c, result, invalid)

    def quick_step(left: Sequence[Lanes], right: Sequence[Lanes], c: Lanes) -> Lanes:
        a, b, sums = quick.Packed.of(left), quick.Packed.of(right), []
        for first, top in zip((0, size), quick.largest_exponents(a.pairs, b.pairs), strict=True):
            scale = power_of_two(24 - np.maximum(top, -102), np.float32)
            cut = [floor_to_int(a.values[k] * b.values[k] * scale) for k in range(first, first + size)]
            sums.append((reduce(np.add, cut), top))
        c_units, c_exponent = quick.units_of(c, 26)
        top = reduce(np.maximum, (own for _, own in sums), c_exponent - 2)
        c_gap = top - (c_exponent - 2)
        c_units = np.where(np.abs(c_units) >> c_gap == 0, 0, c_units >> c_gap)
        return _scaled(reduce(np.add, (units >> (top - own) for units, own in sums), c_units), top - 24, c)

    # Beside a larger factor, scaling the product of two small ones could underflow, and lose its sign.
    accepts, has_quick_step = partial(quick.are_moderate, highest=24), result is F32 and groups == 2
    return Rule(
        size * groups, step, QuickStep(accepts, partial(quick.pack, size), quick_step) if has_quick_step else None
    )
