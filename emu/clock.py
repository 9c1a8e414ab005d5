"""Where a run's time goes, and the points at which a run that is out of time can be stopped."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from time import perf_counter
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

COMPILER, EMULATOR, TORCH = "Triton's compiler", "the emulator", "torch"
seconds = dict.fromkeys((COMPILER, EMULATOR, TORCH), 0.0)

_stop: Callable[[], None] | None = None
_unstoppable_blocks: list[None] = []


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
