"""Chooses a few cheap and varied cases among those of one test function."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.pytest_plugin.parameters import Setting, Traits

# A case that tries a new type or flag may cost this many times as much as one that does not.
_WORTH_OF_A_NEW_KIND = 4
_HIGHEST_COST = 10**300  # fits a float


class Case(NamedTuple):
    parameters: list[Traits]
    is_skipped: bool


def choose(cases: Sequence[Case], count: int, seed: int) -> list[int]:
    """The positions of `count` cases. It works on arrays, since one function can have a million cases."""
    with_size: defaultdict[Setting, list[int]] = defaultdict(list)
    with_kind: defaultdict[Setting, list[int]] = defaultdict(list)
    for position, case in enumerate(cases):
        for traits in case.parameters:
            for size in traits.sizes:
                with_size[size].append(position)
            for kind in traits.kinds:
                with_kind[kind].append(position)
    sizes = {size: np.array(positions) for size, positions in with_size.items()}
    kinds = {kind: np.array(positions) for kind, positions in with_kind.items()}

    is_skipped = np.array([case.is_skipped for case in cases])
    is_empty = np.array([any(traits.is_empty for traits in case.parameters) for case in cases])
    cost = np.array([min(math.prod(traits.cost for traits in case.parameters), _HIGHEST_COST) for case in cases], float)
    is_left, price = np.ones(len(cases), bool), cost
    new_kinds, repeats = np.zeros(len(cases), int), np.zeros(len(cases), int)
    for positions in kinds.values():
        new_kinds[positions] += 1

    chosen: list[int] = []
    tried: set[Setting] = set()
    for _ in range(count):
        equals = np.flatnonzero(is_left)
        for criterion in (is_skipped, is_empty, price, -new_kinds, repeats):
            equals = equals[criterion[equals] == criterion[equals].min()]
        chosen.append(best := int(equals[seed % len(equals)]))
        is_left[best] = False
        for traits in cases[best].parameters:
            for size in traits.sizes:
                repeats[sizes[size]] += 1
            for kind in traits.kinds:
                repeats[kinds[kind]] += 1
                if kind not in tried:
                    tried.add(kind)
                    new_kinds[kinds[kind]] -= 1
        price = np.where(new_kinds > 0, cost, cost * _WORTH_OF_A_NEW_KIND)
    return chosen
