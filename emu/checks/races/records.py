"""Declares NumPy's structured types as classes, so that their fields have names that mypy can check.

A subclass of `Record` is never called. `dtype_of` turns it into the type of an array. An element of that array
has the class's fields as attributes, and assigning to one changes the array.
"""

import weakref
from collections import deque
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

from emu.machine.memory.sparse import sparse_zeros

Words = NDArray[np.int64]
Records = NDArray[Any]

# A field of type `int` has 64 bits. These are for records of which there are many.
Uint8 = Annotated[int, np.uint8]
Uint16 = Annotated[int, np.uint16]
Uint32 = Annotated[int, np.uint32]

_BLOCK_WORDS = 1 << 21
_spare_blocks: deque[Words] = deque(maxlen=2)


class Record:
    """A field is an integer, a `bool` or another record."""


@cache
def dtype_of(record: type) -> np.dtype[Any]:
    hints = get_type_hints(record, include_extras=True)
    fields = np.dtype([(name, _field_type(hint)) for name, hint in hints.items()], align=True)
    # These are several times quicker than the attributes of `np.record`.
    attributes = {name: property(itemgetter(name), _setter(name)) for name in hints}
    return np.dtype((type(record.__name__, (np.void,), attributes), fields))


def _setter(name: str) -> Callable[[Any, Any], None]:
    return lambda element, value: element.__setitem__(name, value)


def _field_type(hint: Any) -> Any:
    if get_args(hint):
        return get_args(hint)[1]
    if issubclass(hint, Record):
        return dtype_of(hint)
    return {int: np.int64, bool: np.bool_}[hint]


def single(record: type) -> Any:
    """Returns one record of zeros. Compiled code can change its fields, which it cannot do to those of a tuple."""
    return np.zeros(1, dtype_of(record))[0]


def doubled(array: NDArray[Any]) -> NDArray[Any]:
    """Returns a copy with as many rows again, of zeros."""
    longer = sparse_zeros((2 * len(array), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def borrowed_zeros(count: int, holder: object) -> Words:
    """They last as long as `holder`. Clearing pages that were used before is quicker than faulting in fresh ones."""
    if count > _BLOCK_WORDS:
        return sparse_zeros((count,))
    block = _spare_blocks.pop() if _spare_blocks else sparse_zeros((_BLOCK_WORDS,))
    weakref.finalize(holder, _spare_blocks.append, block)
    block[:count] = 0
    return block[:count]


def clear(array: NDArray[Any]) -> None:
    """Sets all of a contiguous array to zero, whatever its type."""
    array.view(np.uint8).fill(0)


@type_callable(clear)
def _type_of_clear(context: Any) -> Any:
    return lambda array: types.void if array.layout == "C" else None


@lower_builtin(clear, types.Array)
def _compile_clear(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
    return context.get_dummy_value()
