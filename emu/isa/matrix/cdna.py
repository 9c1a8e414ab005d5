"""How the matrix units of CDNA2, CDNA3 and CDNA4 accumulate."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from emu.fp_formats.formats import Format
from emu.isa.common import floats
from emu.isa.matrix import quick
from emu.isa.matrix.rule import NAN, Factors, Rule, ScaledFactor, exact_products, is_subnormal
from emu.isa.wave import QuickStep
from emu.native.lanes import Lanes, add_exact_product, bits, power_of_two, rarely, signed

# Eight products of 16-bit factors stay below this, and so do sixteen of 8-bit ones.
QUICK_UNITS = 57 << 24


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
    return reduce(np.maximum, (x.exponent + y.exponent for x, y in zip(a, b, strict=True)))


def chopped_sum(a: Factors, b: Factors, kept_bits: int = 24) -> Sum:
    """Each exact product is cut toward zero, `kept_bits` below the largest."""
    top = _largest_exponent(a, b)
    scale = power_of_two(kept_bits - np.maximum(top, -300), np.float64)
    cut = [(product * scale).astype(np.int32) for product in exact_products(a, b)]
    return Sum(reduce(np.add, cut) << (24 - kept_bits), top)


def add_sums(first: Sum, second: Sum) -> Sum:
    top = np.maximum(first.exponent, second.exponent)
    return Sum((first.units >> (top - first.exponent)) + (second.units >> (top - second.exponent)), top)


def _even_and_odd_sum(a: Factors, b: Factors) -> Sum:
    return add_sums(chopped_sum(a[0::2], b[0::2]), chopped_sum(a[1::2], b[1::2]))


def _chunked_sum(a: Factors, b: Factors) -> Sum:
    chunks = (chopped_sum(a[first : first + 8], b[first : first + 8], 13) for first in range(0, len(a), 8))
    return _scaled(reduce(add_sums, chunks), _scales(a, b))


def _scaled(total: Sum, scales: list[Lanes]) -> Sum:
    # Only the lowest e8m0 scale is a subnormal float32, so the exponent field is always its code.
    return total._replace(exponent=total.exponent + sum(floats.exponent_field(scale) - 127 for scale in scales))


def _scales(a: Factors, b: Factors) -> list[Lanes]:
    """A step never spans two blocks."""
    return [item.scale for item in (a[0], b[0]) if isinstance(item, ScaledFactor)]


def merge(products: Sum, c: Lanes, drops_far_c: bool) -> Lanes:
    """Adds a finite accumulator. Every cut is toward -infinity, which is what a right shift does."""
    field = np.maximum(floats.exponent_field(c), 1)
    top = np.maximum(products.exponent, field - 127)
    c_gap, products_gap = top - (field - 127), top - products.exponent
    # In units of 2^(top - 24).
    magnitude = (signed(np.abs(c)) - ((field - 1) << 23)) << 1
    c_units = ((magnitude ^ (signed(c) >> 31)) - (signed(c) >> 31)) >> c_gap
    if drops_far_c:
        c_units = np.where(c_gap > 25, 0, c_units)
    # The products keep 8 more bits than c does.
    finer = np.minimum(products_gap, 8)
    product_units = products.units >> (products_gap - finer)
    c_part = c_units.astype(np.float32) * power_of_two(finer, np.float32)
    total = (product_units.astype(np.float64) + c_part) * power_of_two(top - finer - 24, np.float64)
    total = np.where(np.abs(total) < 2.0**-126, np.floor(total * 2.0**157) * 2.0**-157, total)
    # Cut to 32 significant bits before the final rounding.
    code, below = signed(total), (1 << 21) - 1
    return ((code + ((code >> 63) & below)) & ~below).view(np.float64).astype(np.float32) + 0.0


def with_specials(finite_result: Lanes, a: Factors, b: Factors, c: Lanes) -> Lanes:
    """A float32 product overflows exactly where the hardware counts a finite one as infinite."""
    terms = [c, *_scales(a, b), *(x.value * y.value for x, y in zip(a, b, strict=True))]
    special = reduce(np.add, (np.where(np.isfinite(term), 0, term) for term in terms))
    return np.where(special == 0, finite_result, np.where(np.isnan(special), NAN, special))


def _quick_merge(products: Sum, c: Lanes, drops_far_c: bool) -> Lanes:
    """`merge` in 32-bit lanes, for up to QUICK_UNITS whose exponent is from -100 to 122, or for none."""
    # c gets 5 more bits, and `grid` is the exponent of the sum's 24th bit.
    c_units, c_exponent = quick.units_of(c, 29)
    grid = np.maximum(products.exponent, c_exponent - 5)
    c_gap, products_gap = grid - (c_exponent - 5), grid - products.exponent
    c_units = np.where(c_gap > 30, 0, c_units >> c_gap) if drops_far_c else c_units >> c_gap
    total = c_units + (products.units >> products_gap)
    # Where bits of the products are lost, c is so much larger that they can only break a tie. Three of them count,
    # and fewer as the sum passes 32 significant bits: the highest one that is set must be as high as that of `size`.
    lost, size = bits(products.units << (32 - products_gap)) >> 1, bits(total ^ (total >> 31)) | (1 << 28)
    total = total | signed(((size & ~lost) - lost) >> 31)
    return total.astype(np.float32) * 2.0**-29 * power_of_two(grid + 5, np.float32)


def _quick_chopped_sum(a: Sequence[Lanes], b: Sequence[Lanes], top: Lanes, kept_bits: int = 24) -> Sum:
    scale = power_of_two(kept_bits - np.maximum(top, -100), np.float32)
    cut = [(x * y * scale).astype(np.int32) for x, y in zip(a, b, strict=True)]
    return Sum(reduce(np.add, cut) << (24 - kept_bits), top)


def _quick_whole_sum(a: quick.Packed, b: quick.Packed) -> Sum:
    return _quick_chopped_sum(a.values, b.values, quick.largest_exponent(a.pairs, b.pairs))


def _quick_even_and_odd_sum(a: quick.Packed, b: quick.Packed) -> Sum:
    tops = quick.largest_exponents(a.pairs, b.pairs)
    return add_sums(*(_quick_chopped_sum(a.values[side::2], b.values[side::2], tops[side]) for side in (0, 1)))


def _quick_chunked_sum(a: quick.Packed, b: quick.Packed) -> Sum:
    """A pair has one exponent from each of two chunks."""
    tops = [
        top
        for first in range(0, len(a.pairs), 8)
        for top in quick.largest_exponents(a.pairs[first : first + 8], b.pairs[first : first + 8])
    ]
    chunks = (_quick_chopped_sum(a.values[8 * n :][:8], b.values[8 * n :][:8], top, 13) for n, top in enumerate(tops))
    return reduce(add_sums, chunks)


def _quick_uncut_sum(a: quick.Packed, b: quick.Packed) -> Sum:
    """For formats of so small a range that no product is ever cut, and no sum of them is rounded."""
    top, sums = quick.largest_exponent(a.pairs, b.pairs), [x * y for x, y in zip(a.values[:4], b.values, strict=False)]
    # Four sums, so that the host need not wait for one addition to start the next.
    for k in range(4, len(a.values)):
        sums[k % 4] = add_exact_product(sums[k % 4], a.values[k], b.values[k])
    total = (sums[0] + sums[1]) + (sums[2] + sums[3])
    return Sum((total * power_of_two(24 - np.maximum(top, 0), np.float32)).astype(np.int32), top)


def aligned_rule(
    depth: int,
    add_products: Callable[[Factors, Factors], Sum],
    add_quickly: Callable[[quick.Packed, quick.Packed], Sum],
    is_narrow: bool,
    pair_distance: int = 1,
    accepts: Callable[[Factors], Lanes] = quick.are_moderate,
) -> Rule:
    def step(a: Factors, b: Factors, c: Lanes) -> Lanes:
        return with_specials(merge(add_products(a, b), c, is_narrow), a, b, c)

    def quick_step(left: Sequence[Lanes], right: Sequence[Lanes], c: Lanes) -> Lanes:
        a, b = quick.Packed.of(left), quick.Packed.of(right)
        products, special = add_quickly(a, b), c
        if a.scale is not None:
            products = _scaled(products, [a.scale, b.scale])
            special = c + a.scale * 0 + b.scale * 0
        result = _quick_merge(products, c, is_narrow)
        if a.scale is not None or depth > 16:
            is_extreme = (products.exponent > 122) | ((products.exponent < -100) & (products.units != 0))
            is_extreme = is_extreme | (np.abs(products.units) > QUICK_UNITS)
            result = rarely(is_extreme, result, lambda: merge(products, c, is_narrow))
        return rarely(~np.isfinite(special), result, lambda: np.where(np.isnan(special), NAN, special))

    return Rule(depth, step, QuickStep(accepts, partial(quick.pack, pair_distance), quick_step))


_wide_rule = partial(aligned_rule, add_products=chopped_sum, add_quickly=_quick_whole_sum, is_narrow=False)
SIXTEEN_BIT = _wide_rule(8)
XF32 = _wide_rule(4)
CDNA3_EIGHT_BIT = aligned_rule(16, _even_and_odd_sum, _quick_even_and_odd_sum, is_narrow=True)


def cdna4_rule(a: Format, b: Format) -> Rule:
    add_quickly = _quick_uncut_sum if a.exponent_bits == b.exponent_bits == 2 else _quick_chunked_sum
    if 8 in (a.bits, b.bits):
        return aligned_rule(16, _chunked_sum, add_quickly, is_narrow=True, pair_distance=8)
    # Narrower formats have no infinity or NaN.
    return aligned_rule(32, _chunked_sum, add_quickly, is_narrow=True, pair_distance=8, accepts=lambda _: np.True_)
