"""How numba compiles the code that follows a log, and how long it keeps the result.

Python calls only an `entry_point`. The functions that it calls are marked `compiled` or `inlined`, and become part
of its code. None of them can allocate or return an array, or return a tuple that holds a record.
"""

import hashlib
import inspect
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import EnumType
from functools import wraps
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

from numba import config, njit, typeof
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, FunctionCache

from emu import clock
from emu.checks.races import callees
from emu.native.cache import locked

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".")[0]
_callees: list[Callable[..., Any]] = []
_dispatchers: list[Any] = []  # which own the code


def compiled(function: _Function) -> _Function:
    return _callee(function, is_inlined=False)


def inlined(function: _Function) -> _Function:
    """This is for what runs for each event or cell, since a call copies every field of every tuple that it passes."""
    return _callee(function, is_inlined=True)


def _callee(function: _Function, is_inlined: bool) -> _Function:
    _callees.append(function)
    callees.register_callee(function, is_inlined)
    return function


def entry_point(function: _Function) -> _Function:
    """Compiles the function at its first call, and keeps the code on disk until what it was made from changes.

    Every later call must have arguments of the same types. Looking at those would take longer than most calls.
    """
    if config.DISABLE_JIT:
        return function
    # numba copies constants and callees into the code, but notices changes only in the function's own file. It names
    # its cache files after the function, so a digest in that name makes it notice all. A digest inside the files would
    # not do, since numba fails to read one that mentions a class which has been renamed.
    name, digest = function.__qualname__, _digest(function)
    function.__qualname__ = f"{name}.{digest}"
    code: Callable[..., Any] | None = None

    @wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal code
        if code is None:
            with clock.uncounted(), locked(f"checks-{digest}"):
                code = _dispatcher(function, name, digest).compile(tuple(map(typeof, arguments)))
        return code(*arguments)

    return cast(_Function, call)


def _dispatcher(function: Callable[..., Any], name: str, digest: str) -> Any:
    dispatcher = njit(_nrt=False, no_cfunc_wrapper=True)(function)
    _dispatchers.append(dispatcher)
    with suppress(RuntimeError):  # none of numba's folders can be written, so each process compiles for itself
        cache = dispatcher._cache = _HarmlessCache(function)
        file_name = Path(function.__code__.co_filename).stem
        _remove(path for path in Path(cache.cache_path).glob(f"{file_name}.{name}[.-]*") if digest not in path.name)
    return dispatcher


class _ChecksummedCode(CompileResultCacheImpl):
    """numba would run damaged code as it is."""

    def reduce(self, result: Any) -> tuple[bytes, bytes]:
        data = serialize.dumps(super().reduce(result))
        return hashlib.sha256(data).digest(), data

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, data = stored
        if hashlib.sha256(data).digest() != checksum:
            raise ValueError("the cached code is damaged")
        return super().rebuild(context, pickle.loads(data))


class _HarmlessCache(FunctionCache):
    """Any failure to read or write costs time and nothing else."""

    _impl_class = _ChecksummedCode

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._cleared_on_failure():
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with self._cleared_on_failure():
            super().save_overload(signature, result)

    @contextmanager
    def _cleared_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # a damaged pickle can raise anything
            # numba reads its index before it saves, so a damaged one would stay for good.
            _remove(Path(self.cache_path).glob(f"{self._impl.filename_base}.*"))


def _remove(paths: Iterable[Path]) -> None:
    with suppress(OSError):
        for path in paths:
            path.unlink(missing_ok=True)  # another process may be doing the same


def _digest(entry: Callable[..., Any]) -> str:
    """Covers the files of the functions and classes that it can reach, and the values of their constants."""
    paths, constants, functions = {__file__, callees.__file__}, list[Any](), [entry]
    for function in functions:
        paths.add(function.__code__.co_filename)
        for value in _named(function.__globals__, function.__code__.co_names):
            if isinstance(value, EnumType):
                constants.append(value.__members__)
            elif isinstance(value, int | float | str | tuple):
                constants.append(value)
            elif isinstance(value, type | FunctionType) and value.__module__.startswith(f"{_PACKAGE}."):
                paths.add(inspect.getfile(value))
                if value in _callees and value not in functions:
                    functions.append(value)
    digest = hashlib.sha256(repr(constants).encode())
    for path in sorted(paths):
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()[:16]


def _named(namespace: dict[str, Any], names: tuple[str, ...]) -> Iterator[Any]:
    """Yields what the names stand for, here and in modules of the package."""
    for name in names:
        value = namespace.get(name)
        if isinstance(value, ModuleType) and value.__name__.startswith(f"{_PACKAGE}."):
            yield from _named(vars(value), tuple(other for other in names if other != name))
        else:
            yield value
