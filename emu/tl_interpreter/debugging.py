"""What `print` and a debugger need of tensors."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.patches import Patches
from emu.tl_interpreter.adapter import JITFunction, TensorHandle, core, tl, unwrap
from emu.tl_interpreter.numbers import values_of


def _has_values(item: Any) -> bool:
    return isinstance(item, tl.tensor) and isinstance(item.handle, TensorHandle)


def _as_array(tensor: Any, dtype: Any = None, copy: Any = None) -> Array:
    values = values_of(tensor.handle, tensor.dtype)
    return np.array(values if tensor.type.is_block() else values.reshape(()), dtype)


def as_printable(item: Any) -> Any:
    if isinstance(item, tl.tuple):
        return tuple(map(as_printable, item))
    return _as_array(item)[()] if _has_values(item) else unwrap(item)


def show_values(patches: Patches) -> None:
    """For as long as a launch runs, a tensor prints its values and converts to NumPy and to Python's numbers."""
    describe = tl.tensor.__str__
    patches.set(tl.tensor, "__str__", lambda item: str(_as_array(item)) if _has_values(item) else describe(item))
    patches.set(tl.tensor, "__repr__", lambda item: f"{describe(item)} {item}")
    patches.set(tl.tensor, "__array__", _as_array)
    patches.set(tl.tensor, "__int__", lambda item: int(_as_array(item)))
    patches.set(tl.tensor, "__float__", lambda item: float(_as_array(item)))


def enable_expressions(patches: Patches, callee: Callable[[Any], Any]) -> None:
    """Lets code that was not rewritten, such as what is typed at a debugger's prompt, use the language."""

    def usable(builtin: Any) -> Any:
        @wraps(builtin)
        def call(*args: Any, _semantic: Any = None, _generator: Any = None, **kwargs: Any) -> Any:
            return callee(builtin)(*args, **kwargs)

        return call

    patches.set(tl.tensor, "__bool__", lambda item: bool(_as_array(item).all()))
    patches.set(JITFunction, "__call__", lambda function, *args, **kwargs: callee(function)(*args, **kwargs))
    for owner in (tl, tl.math, tl.tensor):
        for name, member in inspect.getmembers(owner, inspect.isfunction):
            if core.is_builtin(member):
                patches.set(owner, name, usable(member))
