"""How a unit accumulates when A keeps only two of every four k.

Each kept value picks its element of B. The other elements of B form no product, so an infinity there does no harm.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from emu.isa.matrix.rule import Factor, Rule, Step
from emu.isa.wave import QuickStep
from emu.native.lanes import Lanes


class KeptFactor(NamedTuple):
    """An element of A that is stored."""

    value: Lanes
    exponent: Lanes
    position: Lanes  # among its four k


def sparse_rule(dense: Rule) -> Rule:
    """A step has as many products as a dense one, and so covers twice the k.

    Like any rule it takes a factor of A for each k, so each `KeptFactor` is given twice in a row.
    """

    def selecting(step: Step) -> Step:
        def selecting_step(a: Sequence[Any], b: Sequence[Any], c: Lanes) -> Lanes:
            kept = a[::2]
            left = [Factor(item.value, item.exponent) for item in kept]
            right = [_select(b[number // 2 * 4 :][:4], item.position) for number, item in enumerate(kept)]
            return step([*map(dense.prepare, left)], [*map(dense.prepare, right)], c)

        return selecting_step

    return replace(
        dense,
        depth=2 * dense.depth,
        step=selecting(dense.step),
        quick=dense.quick and _on_whole_items(dense.quick, selecting(dense.quick.on_items)),
        prepare=lambda item: item,
    )


def _on_whole_items(dense: QuickStep, step: Step) -> QuickStep:
    """Which elements of B take part is not known when B is unpacked, so they are packed in each step."""

    def as_items(kind: Any, parts: Sequence[Lanes]) -> list[Any]:
        size = len(kind._fields)
        return [kind._make(parts[first : first + size]) for first in range(0, len(parts), size)]

    return QuickStep(
        dense.accepts,
        lambda items: [part for item in items for part in item],
        lambda a, b, c: step(as_items(KeptFactor, a), as_items(Factor, b), c),
    )


def _select(four: Sequence[Factor], position: Lanes) -> Factor:
    is_odd, is_upper = (position & 1) != 0, (position & 2) != 0
    return Factor._make(
        np.where(is_upper, np.where(is_odd, fourth, third), np.where(is_odd, second, first))
        for first, second, third, fourth in zip(*four, strict=True)
    )
