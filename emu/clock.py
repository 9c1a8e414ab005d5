"""Where a run's time goes, and the points at which a run that is out of time can be stopped safely."""

import threading
from collections.abc import Callable
from functools import wraps
from time import perf_counter
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILER, EMULATOR, TORCH = "Triton's compiler", "the emulator", "torch"
seconds = dict.fromkeys((COMPILER, EMULATOR, TORCH), 0.0)
# Set while a run is out of time. It may raise, and is called only where that leaves everything sound.
on_overtime: Callable[[], None] | None = None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.accounts: list[str] = []  # of the calls under way, innermost last


_thread = _Thread()


def charged_to(account: str) -> Callable[[Function], Function]:
    """The function's time goes to `account`, apart from that of the charged functions that it calls."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            accounts = _thread.accounts
            outer = accounts[-1] if accounts else None
            if on_overtime is not None and outer in (None, TORCH):
                on_overtime()
            accounts.append(account)
            start = perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                elapsed = perf_counter() - start
                accounts.pop()
                seconds[account] += elapsed
                if outer is not None:
                    seconds[outer] -= elapsed

        return cast(Function, timed)

    return decorate
