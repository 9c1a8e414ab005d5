"""How CDNA3's matrix unit accumulates. docs/fidelity.md states the rules in words."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from emu.isa import floats
from emu.isa.matrix.rule import Factor, Rule
from emu.native.lanes import Lanes, power_of_two, rarely, signed

_NAN = floats.default_nan(np.float32)


class Sum(NamedTuple):
    """units * 2^(exponent - 24), where `exponent` is the largest nominal exponent of a product."""

    units: Lanes
    exponent: Lanes


def chopped_sum(a: Sequence[Factor], b: Sequence[Factor], work: Any, kept_bits: int = 24) -> Sum:
    """Each product is exact in the float type `work`, and is cut toward zero `kept_bits` below the largest."""
    top = reduce(np.maximum, (x.exponent + y.exponent for x, y in zip(a, b, strict=True)))
    scale = power_of_two(kept_bits - np.maximum(top, -100 if work == np.float32 else -300), work)
    cut = [(x.value.astype(work) * y.value.astype(work) * scale).astype(np.int32) for x, y in zip(a, b, strict=True)]
    return Sum(reduce(np.add, cut) << (24 - kept_bits), top)


def add_sums(first: Sum, second: Sum) -> Sum:
    top = np.maximum(first.exponent, second.exponent)
    return Sum((first.units >> (top - first.exponent)) + (second.units >> (top - second.exponent)), top)


def _even_and_odd_sum(a: Sequence[Factor], b: Sequence[Factor], work: Any) -> Sum:
    return add_sums(chopped_sum(a[0::2], b[0::2], work), chopped_sum(a[1::2], b[1::2], work))


def merge(products: Sum, c: Lanes, drops_far_c: bool, may_underflow: bool) -> Lanes:
    """Adds a finite accumulator. Every cut is toward -infinity, which is what a right shift does."""
    field = np.maximum(floats.exponent_field(c), 1)
    top = np.maximum(products.exponent, field - 127)
    c_gap, products_gap = top - (field - 127), top - products.exponent
    magnitude = (signed(np.abs(c)) - ((field - 1) << 23)) << 1
    c_units = np.where(signed(c) < 0, -magnitude, magnitude) >> c_gap
    if drops_far_c:
        c_units = np.where(c_gap > 25, 0, c_units)
    # The products keep 8 more bits than c does.
    finer = np.minimum(products_gap, 8)
    product_units = products.units >> (products_gap - finer)
    c_part = c_units.astype(np.float32) * power_of_two(finer, np.float32)
    total = (product_units.astype(np.float64) + c_part) * power_of_two(top - finer - 24, np.float64)
    if may_underflow:
        total = np.where(np.abs(total) < 2.0**-126, np.floor(total * 2.0**157) * 2.0**-157, total)
    # Cut to 32 significant bits before the final rounding.
    code, below = signed(total), (1 << 21) - 1
    return ((code + ((code >> 63) & below)) & ~below).view(np.float64).astype(np.float32) + 0.0


def with_specials(finite_result: Lanes, a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
    """A float32 product overflows exactly where the hardware counts a finite one as infinite."""
    terms = [c, *(x.value * y.value for x, y in zip(a, b, strict=True))]
    special = reduce(np.add, (np.where(np.isfinite(term), 0, term) for term in terms))
    return np.where(special == 0, finite_result, np.where(np.isnan(special), _NAN, special))


def aligned_rule(depth: int, add_products: Callable[..., Sum], is_narrow: bool) -> Rule:
    def step(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
        return with_specials(merge(add_products(a, b, np.float64), c, is_narrow, may_underflow=True), a, b, c)

    def quick_step(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
        result = merge(add_products(a, b, np.float32), c, is_narrow, may_underflow=False)
        return rarely(~np.isfinite(c), result, lambda: np.where(np.isnan(c), _NAN, c))

    return Rule(depth, step, quick_step)


_wide_rule = partial(aligned_rule, add_products=chopped_sum, is_narrow=False)
SIXTEEN_BIT = _wide_rule(8)
XF32 = _wide_rule(4)
EIGHT_BIT = aligned_rule(16, _even_and_odd_sum, is_narrow=True)
