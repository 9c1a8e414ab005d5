"""What an accumulation rule is, and the rules that need no model of a matrix unit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emu.fp_formats.formats import Format
from emu.fp_formats.rounding import widen_codes
from emu.isa import floats
from emu.isa.operands import low_bits_as
from emu.native.lanes import Lanes, fma

Element = Format | np.dtype[Any]

# Zero products take no part in any maximum. This stays far below every true exponent when added to one.
ZERO_EXPONENT = -4096


class Factor(NamedTuple):
    """An element of A or B."""

    value: Lanes
    exponent: Lanes  # nominal: a subnormal has the lowest exponent of its format


Step = Callable[[Sequence[Factor], Sequence[Factor], Lanes], Lanes]


@dataclass(frozen=True)
class Rule:
    """A step folds `depth` consecutive products into the accumulator."""

    depth: int
    step: Step
    quick_step: Step | None = None  # gives the same bits if every factor `is_moderate`

    def clamping(self) -> "Rule":
        """The rule under MODE.FP16_OVFL, which keeps each step's result finite and in range."""
        if self is INTEGER:
            return Rule(self.depth, _saturating_step)
        return Rule(self.depth, _clamping(self.step), self.quick_step and _clamping(self.quick_step))


def element_bits(element: Element) -> int:
    if isinstance(element, Format):
        return 1 + element.exponent_bits + element.fraction_bits + element.padding_bits
    return 8 * element.itemsize


def factor(code: Lanes, element: Element) -> Factor:
    """From unsigned lanes of at least 32 bits, whose low bits hold the element."""
    if isinstance(element, Format):
        value = widen_codes(code, element)
        exponent = np.maximum(floats.exponent_field(value) - 127, element.lowest_exponent)
        return Factor(value, np.where(value == 0, ZERO_EXPONENT, exponent))
    value = low_bits_as(code, element)
    return Factor(value if element.kind == "f" else value.astype(np.int32), code.astype(np.int32) & 0)


def is_moderate(element: Factor) -> Lanes:
    """Whether products of two such factors, and the scales that align them, are normal float32 numbers."""
    return (np.abs(element.exponent) <= 50) | (element.value == 0)


def _clamping(step: Step) -> Step:
    def clamped(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
        d = step(a, b, c)
        largest = np.finfo(d.dtype).max
        return np.where(np.isnan(d), 0, np.where(d > largest, largest, np.where(d < -largest, -largest, d)))

    return clamped


def _fused_step(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
    inputs = (a[0].value, b[0].value, c)
    return floats.settle_nans(fma(*inputs), inputs)


def _integer_step(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
    return c + sum(x.value * y.value for x, y in zip(a, b, strict=True))


def _saturating_step(a: Sequence[Factor], b: Sequence[Factor], c: Lanes) -> Lanes:
    limits = np.iinfo(np.int32)
    return np.clip(_integer_step(a, b, c.astype(np.int64)), limits.min, limits.max).astype(np.int32)


FUSED_CHAIN = Rule(1, _fused_step)
INTEGER = Rule(128, _integer_step)
