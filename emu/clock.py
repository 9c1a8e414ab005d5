"""Where a run's time goes, and the points at which a run that is out of time can be stopped."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import _bootstrap
from time import perf_counter
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

COMPILER, EMULATOR, TORCH = "Triton's compiler", "the emulator", "torch"
seconds = dict.fromkeys((COMPILER, EMULATOR, TORCH), 0.0)

_stop: Callable[[], None] | None = None
_unstoppable_blocks: list[None] = []
_uncounted_blocks: list[None] = []
_counted_imports: list[set[str]] = []


class _Thread(threading.local):
    def __init__(self) -> None:
        self.accounts: list[str | None] = [None]  # of the calls under way, innermost last


_thread = _Thread()


def charged_to(account: str) -> Callable[[_Function], _Function]:
    """The function's time goes to `account`, apart from that of the charged functions that it calls.

    A call is also a stopping point, unless the compiler or the emulator makes it.
    """

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            accounts = _thread.accounts
            outer = accounts[-1]
            if _stop is not None and outer in (None, TORCH):
                stopping_point()
            if outer is account:
                return function(*args, **kwargs)
            start = perf_counter()
            try:
                accounts.append(account)
                return function(*args, **kwargs)
            finally:
                accounts.pop()
                elapsed = perf_counter() - start
                seconds[account] += elapsed
                if outer is not None:
                    seconds[outer] -= elapsed

        return cast(_Function, timed)

    return decorate


@contextmanager
def uncounted() -> Iterator[None]:
    """For work that is done once for all cases. A time limit stands still meanwhile, whichever thread does it."""
    _uncounted_blocks.append(None)
    try:
        yield
    finally:
        _uncounted_blocks.pop()


class counted_within_imports:
    """The block counts even if a module runs it as it is imported. The imports that the block begins do not."""

    # Each launch enters one, and a class costs less than a generator.
    def __enter__(self) -> None:
        self._names = _imports_under_way()
        if self._names:
            _counted_imports.append(self._names)

    def __exit__(self, *exception: object) -> None:
        if self._names:
            _counted_imports.remove(self._names)


def is_counting() -> bool:
    """Whether the present moment counts towards a time limit. Any thread may ask."""
    return not _uncounted_blocks and not _imports_under_way().difference(*_counted_imports)


def _imports_under_way() -> set[str]:
    """Python locks a module while it imports it, and has no public way to ask for these modules."""
    locks = _bootstrap._module_locks.copy()  # type: ignore[attr-defined]
    if not locks:
        return set()
    return {name for name, lock in locks.items() if getattr(lock(), "owner", None) is not None}


def request_stop(stop: Callable[[], None] | None) -> None:
    """Each stopping point calls `stop`, which may raise, until None withdraws the request."""
    global _stop
    _stop = stop


def stopping_point() -> None:
    """For places where an exception leaves everything sound."""
    stop = _stop
    if stop is not None and not _unstoppable_blocks:
        stop()


@contextmanager
def unstoppable() -> Iterator[None]:
    """For work that knows of a failure and has yet to report it. No thread is stopped meanwhile."""
    _unstoppable_blocks.append(None)
    try:
        yield
    finally:
        _unstoppable_blocks.pop()


os.register_at_fork(after_in_child=lambda: request_stop(None))
