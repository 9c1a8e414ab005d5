"""Changes to other libraries that can be undone."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from types import FunctionType
from typing import Any


class Patches(ExitStack):
    def set(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, FunctionType):
            self.callback(setattr, owner, name, getattr(owner, name))
        elif name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls become `wrapper(original, ...)`."""
        original = getattr(owner, name)

        @wraps(original)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.set(owner, name, replacement)
