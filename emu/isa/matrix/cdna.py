"""How the matrix units of CDNA2, CDNA3 and CDNA4 accumulate."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from emu.fp_formats.formats import Format
from emu.isa.common import floats
from emu.isa.matrix.rule import NAN, Factors, Rule, ScaledFactor, exact_products, is_subnormal
from emu.native.lanes import Lanes, power_of_two, rarely, signed


def cdna2_rule(depth: int) -> Rule:
    """Separate float32 operations in a tree, with no subnormals anywhere."""

    def tree(terms: list[Lanes]) -> Lanes:
        half = len(terms) // 2
        return floats.flush(tree(terms[:half]) + tree(terms[half:]) if half else terms[0])

    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        left, right = ([np.where(is_subnormal(item), 0, item.value) + 0.0 for item in side] for side in (a, b))
        total = floats.flush(c + tree([x * y for x, y in zip(left, right, strict=True)]))
        return np.where(np.isnan(total), NAN, total)

    return Rule(depth, step, start=lambda c: floats.flush(c) + 0.0)


def cdna_dot_rule(fmt: Format) -> Rule:
    """Of `v_dot2`, which flushes every subnormal."""

    def flushed(item: Any) -> Any:
        return item._replace(value=np.where(np.abs(item.value) < fmt.smallest_normal, item.value * 0, item.value))

    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        first, second = exact_products([*map(flushed, a)], [*map(flushed, b)])
        return floats.flush(floats.settle_nans((first + second + floats.flush(c)).astype(np.float32), [c]))

    return Rule(2, step)


class Sum(NamedTuple):
    """units * 2^(exponent - 24), where `exponent` is the largest nominal exponent of a product."""

    units: Lanes
    exponent: Lanes


def _largest_exponent(a: Factors, b: Factors) -> Lanes:
    return reduce(np.maximum, (x.exponent + y.exponent for x, y in zip(a, b, strict=True))).astype(np.int32)


def chopped_sum(a: Factors, b: Factors, work: Any, kept_bits: int = 24) -> Sum:
    """Each product is exact in the float type `work`, and is cut toward zero `kept_bits` below the largest."""
    top = _largest_exponent(a, b)
    scale = power_of_two(kept_bits - np.maximum(top, -100 if work == np.float32 else -300), work)
    cut = [(x.value.astype(work) * y.value.astype(work) * scale).astype(np.int32) for x, y in zip(a, b, strict=True)]
    return Sum(reduce(np.add, cut) << (24 - kept_bits), top)


def add_sums(first: Sum, second: Sum) -> Sum:
    top = np.maximum(first.exponent, second.exponent)
    return Sum((first.units >> (top - first.exponent)) + (second.units >> (top - second.exponent)), top)


def _even_and_odd_sum(a: Factors, b: Factors, work: Any) -> Sum:
    return add_sums(chopped_sum(a[0::2], b[0::2], work), chopped_sum(a[1::2], b[1::2], work))


def _chunked_sum(a: Factors, b: Factors, work: Any) -> Sum:
    chunks = (chopped_sum(a[first : first + 8], b[first : first + 8], work, 13) for first in range(0, len(a), 8))
    return _scaled(reduce(add_sums, chunks), a, b)


def _uncut_sum(a: Factors, b: Factors, work: Any) -> Sum:
    """For formats of so small a range that no product is ever cut."""
    top, total = _largest_exponent(a, b), reduce(np.add, (x.value * y.value for x, y in zip(a, b, strict=True)))
    return _scaled(Sum((total * power_of_two(24 - np.maximum(top, 0), work)).astype(np.int32), top), a, b)


def _scaled(total: Sum, a: Factors, b: Factors) -> Sum:
    # Only the lowest e8m0 scale is a subnormal float32, so the exponent field is always its code.
    return total._replace(exponent=total.exponent + sum(floats.exponent_field(scale) - 127 for scale in _scales(a, b)))


def _scales(a: Factors, b: Factors) -> list[Lanes]:
    """A step never spans two blocks."""
    return [item.scale for item in (a[0], b[0]) if isinstance(item, ScaledFactor)]


def _aligned(products: Sum, c: Lanes, drops_far_c: bool) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """The larger exponent; c in units of 2^(top - 24); and the products in units that are `finer` bits smaller."""
    field = np.maximum(floats.exponent_field(c), 1)
    top = np.maximum(products.exponent, field - 127)
    c_gap, products_gap = top - (field - 127), top - products.exponent
    magnitude = (signed(np.abs(c)) - ((field - 1) << 23)) << 1
    c_units = ((magnitude ^ (signed(c) >> 31)) - (signed(c) >> 31)) >> c_gap
    if drops_far_c:
        c_units = np.where(c_gap > 25, 0, c_units)
    # The products keep 8 more bits than c does.
    finer = np.minimum(products_gap, 8)
    return top, c_units, products.units >> (products_gap - finer), finer


def merge(products: Sum, c: Lanes, drops_far_c: bool) -> Lanes:
    """Adds a finite accumulator. Every cut is toward -infinity, which is what a right shift does."""
    top, c_units, product_units, finer = _aligned(products, c, drops_far_c)
    c_part = c_units.astype(np.float32) * power_of_two(finer, np.float32)
    total = (product_units.astype(np.float64) + c_part) * power_of_two(top - finer - 24, np.float64)
    total = np.where(np.abs(total) < 2.0**-126, np.floor(total * 2.0**157) * 2.0**-157, total)
    # Cut to 32 significant bits before the final rounding.
    code, below = signed(total), (1 << 21) - 1
    return ((code + ((code >> 63) & below)) & ~below).view(np.float64).astype(np.float32) + 0.0


def _quick_merge(products: Sum, c: Lanes, drops_far_c: bool) -> Lanes:
    """The same in 32-bit lanes, where the products' exponent is from -100 to 127 or they are zero."""
    top, c_units, product_units, finer = _aligned(products, c, drops_far_c)
    whole, fraction = c_units + (product_units >> (finer & 15)), product_units << ((8 - finer) & 15) & 255
    # The sum can pass 32 significant bits only by one or two.
    excess = (whole ^ (whole >> 31)) >> 24
    low = (whole << 8 & 0xFF00 | fraction) & ~((excess | excess >> 1) & 3)
    # Both parts are exact, so this is the one rounding.
    total = (whole & ~255).astype(np.float32) * 2.0**-24 + low.astype(np.float32) * 2.0**-32
    return total * power_of_two(top, np.float32)


def with_specials(finite_result: Lanes, a: Factors, b: Factors, c: Lanes) -> Lanes:
    """A float32 product overflows exactly where the hardware counts a finite one as infinite."""
    terms = [c, *_scales(a, b), *(x.value * y.value for x, y in zip(a, b, strict=True))]
    special = reduce(np.add, (np.where(np.isfinite(term), 0, term) for term in terms))
    return np.where(special == 0, finite_result, np.where(np.isnan(special), NAN, special))


def aligned_rule(
    depth: int, add_products: Callable[..., Sum], is_narrow: bool, add_quickly: Callable[..., Sum] | None = None
) -> Rule:
    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        return with_specials(merge(add_products(a, b, np.float64), c, is_narrow), a, b, c)

    def quick_step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        scales, products = _scales(a, b), (add_quickly or add_products)(a, b, np.float32)
        result = _quick_merge(products, c, is_narrow)
        if scales:
            is_extreme = (products.exponent > 127) | ((products.exponent < -100) & (products.units != 0))
            result = rarely(is_extreme, result, lambda: merge(products, c, is_narrow))
        special = reduce(np.add, (scale * 0 for scale in scales), c)
        return rarely(~np.isfinite(special), result, lambda: np.where(np.isnan(special), NAN, special))

    return Rule(depth, step, quick_step)


_wide_rule = partial(aligned_rule, add_products=chopped_sum, is_narrow=False)
SIXTEEN_BIT = _wide_rule(8)
XF32 = _wide_rule(4)
CDNA3_EIGHT_BIT = aligned_rule(16, _even_and_odd_sum, is_narrow=True)


def cdna4_rule(a: Format, b: Format) -> Rule:
    is_uncut = a.exponent_bits == b.exponent_bits == 2
    return aligned_rule(16 if 8 in (a.bits, b.bits) else 32, _chunked_sum, True, _uncut_sum if is_uncut else None)
