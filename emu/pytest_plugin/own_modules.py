"""pytest rewrites the assertions in every module of a package that has a plugin, which is slow for ours."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _PlainFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("emu.") else None


@contextmanager
def imported_as_they_are() -> Iterator[None]:
    sys.meta_path.insert(0, finder := _PlainFinder())
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)
