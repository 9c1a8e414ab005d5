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


def choose(cases: Sequence[Case], count: int, seed: int, spare: int = 0) -> list[int]:
    """The positions of `count` cases, and then of up to `spare` more, for when those skip themselves.

    It works on arrays, since one function can have a million cases.
    """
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
    new_kinds, new_sizes, repeats, likeness = np.zeros((4, len(cases)), int)
    for positions in kinds.values():
        new_kinds[positions] += 1
    for positions in sizes.values():
        new_sizes[positions] += 1

    chosen: list[int] = []
    tried: set[Setting] = set()
    for turn in range(min(count + spare, len(cases))):
        criteria = [is_skipped, is_empty, price, -new_kinds, repeats, likeness]
        if turn >= count + spare // 2:
            # So many skips may be due to what all the cheap cases have in common, such as a size.
            criteria.insert(2, new_kinds + new_sizes == 0)
        equals = np.flatnonzero(is_left)
        for criterion in criteria:
            equals = equals[criterion[equals] == criterion[equals].min()]
        chosen.append(best := int(equals[seed % len(equals)]))
        is_left[best] = False
        in_common = np.zeros(len(cases), int)
        for traits in cases[best].parameters:
            for size in traits.sizes:
                in_common[sizes[size]] += 1
                if size not in tried:
                    tried.add(size)
                    new_sizes[sizes[size]] -= 1
            for kind in traits.kinds:
                in_common[kinds[kind]] += 1
                if kind not in tried:
                    tried.add(kind)
                    new_kinds[kinds[kind]] -= 1
        repeats += in_common
        # Squares favour a new mix of flags over one that a chosen case has.
        likeness += in_common**2
        price = np.where(new_kinds > 0, cost, cost * _WORTH_OF_A_NEW_KIND)
    return chosen
