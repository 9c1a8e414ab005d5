"""In a child that was not forked: waits until torch or Triton has been imported, and then turns the device on."""

from __future__ import annotations

import _thread
import os
import sys

from .handover import VARIABLE, Handover, notify_parent

TYPE_CHECKING = False  # `typing` takes milliseconds to import
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LIBRARIES = ("torch", "triton")
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def start() -> None:
    settings = os.environ[VARIABLE]
    Handover(settings).install(setattr)  # for grandchildren
    finder = _Finder(settings)
    sys.meta_path.insert(0, finder)
    finder.activate_if_due()  # a .pth file may have imported one already


class _Finder:
    """Follows the imports of the libraries and of the emulator, since the device needs all of them to be whole."""

    def __init__(self, settings: str) -> None:
        self._settings = settings
        self._is_waiting = True
        self._depths: dict[int, int] = {}  # of each thread: how many of those imports it is inside
        self._searches: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        search = _thread.get_ident(), name
        if not self._is_waiting or search in self._searches:
            return None
        self._stay_first()
        if name not in _LIBRARIES and not name.startswith("emu."):
            return None
        self._searches.add(search)  # another finder may also ask all the others
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searches.remove(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            loader: Any = _Loader(spec.loader, self)
            spec.loader = loader
        return spec

    def _stay_first(self) -> None:
        """pytest puts a finder in front, which would load the emulator unseen."""
        if self in sys.meta_path[1:]:
            sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def execute(self, loader: Any, module: ModuleType) -> None:
        thread = _thread.get_ident()
        self._depths[thread] = self._depths.get(thread, 0) + 1
        try:
            loader.exec_module(module)
        finally:
            self._depths[thread] -= 1
        if not self._depths[thread]:
            self.activate_if_due()

    def activate_if_due(self) -> None:
        if not (self._is_waiting and any(map(sys.modules.get, _LIBRARIES))):
            return
        self._is_waiting = False
        # A new list, since another thread may be partway through this one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        if os.environ.get(VARIABLE) == "":
            return
        try:
            _import_emulator(self._settings)
            __import__("emu.children.child", fromlist=["activate"]).activate(self._settings)
        except Exception as error:
            notify_parent(
                self._settings,
                f"a child process ({sys.executable}) imported torch or Triton, but had no emulated device and was "
                f"not checked: {error}",
            )


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._finder.execute(self._loader, module)


def _import_emulator(settings: str) -> None:
    """The parent's Python takes the parent's copy, wherever its path now leads. Another needs one of its own."""
    import json
    from importlib.util import find_spec, module_from_spec, spec_from_file_location

    parent = json.loads(settings)
    if "emu" not in sys.modules and sys.prefix == parent["prefix"]:
        spec = spec_from_file_location("emu", os.path.join(_PACKAGE_FOLDER, "__init__.py"))
        assert spec and spec.loader
        sys.modules["emu"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["emu"])
    if not find_spec("emu") or getattr(__import__("emu"), "__version__", None) != parent["version"]:
        raise ImportError(f"triton-emu {parent['version']} is not installed for it")
