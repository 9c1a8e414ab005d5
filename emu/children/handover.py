"""Puts two variables into the environment of each program that this process starts, whatever else it is given."""

from __future__ import annotations

import _posixsubprocess
import os
import sys

from .commands import may_launch_kernels, obstacle_in

TYPE_CHECKING = False  # `typing` takes milliseconds to import
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "EMU_PARENT"  # holds the settings as JSON. A process in which it is empty takes no device from its parent
STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")
NOTICES_FILE = "notices"


def without_startup(path: str | None) -> list[str]:
    return [entry for entry in path.split(os.pathsep) if entry != STARTUP_FOLDER] if path else []


def with_startup(path: str | None) -> str:
    """First, since Python imports only the first `sitecustomize` that it finds."""
    return os.pathsep.join([STARTUP_FOLDER, *without_startup(path)])


def notify_parent(settings: str, notice: str) -> None:
    """The notice joins the front end's summary, so that a child's own output stays as it is."""
    import json
    from contextlib import suppress

    path = os.path.join(json.loads(settings)["folder"], NOTICES_FILE)
    with suppress(OSError), open(path, "ab", buffering=0) as file:  # the parent may have ended
        file.write(json.dumps(notice).encode() + b"\n")


def _as_words(arguments: Any) -> list[str]:
    return [os.fsdecode(word) for word in arguments or ()]


class Handover:
    def __init__(self, settings: str) -> None:
        self.settings = settings
        self.python_children: set[int] = set()  # their pids
        self._is_open = True

    def install(self, set_attribute: Callable[[Any, str, Any], None]) -> None:
        """Wraps the functions that all others which start a program end in."""
        wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
            (_posixsubprocess, "fork_exec", self._fork_exec),
            (os, "execv", self._execv),
            (os, "execve", self._execve),
            (os, "posix_spawn", self._spawn),
            (os, "posix_spawnp", self._spawn),
            (os, "system", self._system),
        ]
        # If it is imported later, it takes the wrapper from `_posixsubprocess`.
        if "subprocess" in sys.modules:
            wrappers.append((sys.modules["subprocess"], "_fork_exec", self._fork_exec))
        for owner, name, wrapper in wrappers:
            set_attribute(owner, name, _Starter(self, owner, name, wrapper))

    def close(self) -> None:
        self._is_open = False

    def _prepare(self, arguments: Any, environment: Any) -> Any:
        """The environment to pass on. None stands for the process's own."""
        self._notify_if_out_of_reach(arguments)
        if environment is None:
            # Past `os.environ`, which keeps what the program put there.
            for name, value in self._variables(os.environ).items():
                os.putenv(name, value)
            return None
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
        return given | self._variables(given)

    def _variables(self, given: Any) -> dict[str, str]:
        if given.get(VARIABLE) == "":
            return {}
        return {VARIABLE: self.settings, "PYTHONPATH": with_startup(given.get("PYTHONPATH"))}

    def _notify_if_out_of_reach(self, arguments: Any) -> None:
        if obstacle := obstacle_in(_as_words(arguments), STARTUP_FOLDER):
            notify_parent(
                self.settings,
                f"a child process was started with {obstacle}, so it had no emulated device and was not checked",
            )

    def _remember(self, pid: int, arguments: Any) -> int:
        if may_launch_kernels(_as_words(arguments)):
            self.python_children.add(pid)
        return pid

    def _fork_exec(self, original: Callable[..., int], *given: Any) -> int:
        # Its later parameters differ between releases of Python.
        arguments, entries = given[0], given[5]
        if entries is None:
            self._prepare(arguments, None)
        else:
            environment = self._prepare(arguments, dict(os.fsencode(entry).partition(b"=")[::2] for entry in entries))
            entries = [os.fsencode(f"{name}={value}") for name, value in environment.items()]
        return self._remember(original(*given[:5], entries, *given[6:]), arguments)

    def _execv(self, original: Callable[..., Any], path: Any, argv: Any) -> Any:
        self._prepare(argv, None)
        return original(path, argv)

    def _execve(self, original: Callable[..., Any], path: Any, argv: Any, env: Any) -> Any:
        return original(path, argv, self._prepare(argv, env))

    def _spawn(self, original: Callable[..., int], path: Any, argv: Any, env: Any, **options: Any) -> int:
        return self._remember(original(path, argv, self._prepare(argv, env), **options), argv)

    def _system(self, original: Callable[..., int], command: Any) -> int:
        self._prepare(["sh", "-c", command], None)
        return original(command)


class _Starter:
    """Like the built-in function that it replaces, it is pickled by name and does not become a method in a class."""

    def __init__(self, handover: Handover, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._handover, self._wrapper = handover, wrapper
        self.__module__, self.__name__, self.__qualname__ = owner.__name__, name, name
        # The nearest front end decides, so an outer one's wrapper is left out.
        current = getattr(owner, name)
        self._original: Callable[..., Any] = getattr(current, "_original", current)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A module may have kept this by `from os import system`.
        if not self._handover._is_open:
            return self._original(*args, **kwargs)
        return self._wrapper(self._original, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__
