"""`--emu-sample`: keeps the cheapest cases of each test function."""

import math
from collections import defaultdict
from functools import cache

import pytest

from emu.pytest_plugin.cases import Traits, traits_of


class Sampler:
    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]):  # type: ignore
        yield
        groups = defaultdict(list)
        for item in items:
            target = getattr(getattr(item, "callspec", None), "params", {}).get("_emulated_target")
            groups[item.nodeid.partition("[")[0], target].append(item)
        kept = {item for cases in groups.values() for item in self._choose(cases)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]

    def _choose(self, cases: list[pytest.Item]) -> list[pytest.Item]:
        if len(cases) <= self._size:
            return cases

        @cache
        def traits(case: pytest.Item) -> Traits:
            parts = [traits_of(*pair) for pair in getattr(getattr(case, "callspec", None), "params", {}).items()]
            kinds = tuple(kind for part in parts for kind in part.kinds)
            return Traits(math.prod(part.cost for part in parts), any(part.is_empty for part in parts), kinds)

        turn = self._seed % len(cases)
        left, chosen = cases[turn:] + cases[:turn], []
        seen: set[tuple[str, str]] = set()
        for _ in range(self._size):
            best = min(
                left,
                key=lambda case: (
                    case.get_closest_marker("skip") is not None,
                    traits(case).is_empty,
                    traits(case).cost,
                    len(seen.intersection(traits(case).kinds)),
                ),
            )
            left.remove(best)
            chosen.append(best)
            seen.update(traits(best).kinds)
        return chosen
