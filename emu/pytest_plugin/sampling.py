"""`--emu-sample`: deselects all but the cheapest cases of each test function."""

from collections import defaultdict
from collections.abc import Generator, Hashable
from typing import Any

import pytest
from _pytest.skipping import evaluate_skip_marks

from emu.pytest_plugin.choice import Case, choose
from emu.pytest_plugin.parameters import Traits, traits_of

_TARGET_FIXTURE = "_emulated_target"


class Sampler:
    def __init__(self, count: int, seed: int) -> None:
        self._count, self._seed = count, seed
        self._figures: list[int] = []  # the cases kept, and those there were

    # The outermost wrapper, so that the sample is drawn from what -k, -m, --deselect, --lf and any conftest leave.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        result = yield
        named = _named_cases(config, items)
        functions: defaultdict[Hashable, list[pytest.Item]] = defaultdict(list)
        for item in items:
            if id(item) not in named:
                name, target = getattr(item, "originalname", item.name), _parameters(item).get(_TARGET_FIXTURE)
                functions[id(item.parent), name, target].append(item)
        kept = named | {id(item) for cases in functions.values() for item in self._sample(cases)}
        self._figures = [len(kept), len(items)]
        if left_out := [item for item in items if id(item) not in kept]:
            config.hook.pytest_deselected(items=left_out)
            items[:] = [item for item in items if id(item) in kept]
        return result

    def _sample(self, items: list[pytest.Item]) -> list[pytest.Item]:
        if len(items) <= self._count:
            return items
        # The order of collection may follow a set, or a plugin that shuffles.
        items = sorted(items, key=lambda item: item.name)
        known: dict[tuple[str, int], Traits] = {}

        def traits(name: str, value: Any) -> Traits:
            if (key := (name, id(value))) not in known:
                known[key] = traits_of(name, value)
            return known[key]

        cases = [Case([traits(*pair) for pair in _parameters(item).items()], _is_skipped(item)) for item in items]
        return [items[position] for position in choose(cases, self._count, self._seed)]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["emu sample"] = self._figures

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Under pytest-xdist only the workers collect, and each draws the same sample."""
        self._figures = getattr(node, "workeroutput", {}).get("emu sample") or self._figures

    def summary(self) -> list[str]:
        if not self._figures:
            return []
        kept, total = self._figures
        return [f"sample: kept {kept:,} of {total:,} cases"]


def _parameters(item: pytest.Item) -> dict[str, Any]:
    """Those of its fixtures too."""
    return item.callspec.params if hasattr(item, "callspec") else {}


def _named_cases(config: pytest.Config, items: list[pytest.Item]) -> set[int]:
    """The ids of the items that the command line names with their parameters, as in `test_a.py::test_b[64]`."""
    files: defaultdict[str, list[str]] = defaultdict(list)
    for argument in config.args:
        file, _, name = argument.partition("::")
        if "[" in name:
            files[name].append(file)
    if not files:
        return set()

    def is_named(item: pytest.Item) -> bool:
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        # With --pyargs, a file is given as a module.
        return any(item.path.stem in file for file in files.get("::".join([*classes, item.name]), ()))

    return {id(item) for item in items if is_named(item)}


def _is_skipped(item: pytest.Item) -> bool:
    try:
        return evaluate_skip_marks(item) is not None
    except (Exception, pytest.fail.Exception):
        return False  # pytest reports a faulty mark when it sets the case up
