"""Which bytes of a storage nothing has written yet. It is kept, for the `init` check, on the storage itself."""

import weakref
from functools import cached_property
from typing import Any

from emu.machine.memory import sparse
from emu.machine.memory.sparse import Bytes

_ATTRIBUTE = "_emulated_unset"


class Unset:
    def __init__(self, size: int, fill: int) -> None:
        self.size = size
        self.fill = fill  # the word that the storage started with

    @cached_property
    def written(self) -> Bytes:
        """Not 0 for each byte that has been."""
        return sparse.sparse_zeros((self.size,), "u1")

    @property
    def is_untouched(self) -> bool:
        return "written" not in vars(self)

    def explains(self, contents: Bytes) -> bool:
        """False once the storage was resized, or written in a way that went unseen."""
        return len(contents) == self.size and all(
            self._explains(contents, span) for span in sparse.spans_in_use(contents)
        )

    def _explains(self, contents: Bytes, span: slice) -> bool:
        if self.is_untouched and span.start % 4 == span.stop % 4 == 0:
            return bool((contents[span].view("u4") == self.fill).all())
        return not ((contents[span] != sparse.repeated(self.fill, span)) & (self.written[span] == 0)).any()


_in_use: weakref.WeakSet[Unset] = weakref.WeakSet()


def follow(storage: Any, size: int, fill: int) -> Unset:
    _in_use.add(unset := Unset(size, fill))
    setattr(storage, _ATTRIBUTE, unset)
    return unset


def is_any_followed() -> bool:
    return bool(_in_use)


def unset_of(storage: Any) -> Unset | None:
    return getattr(storage, _ATTRIBUTE, None)


def forget(storage: Any) -> None:
    """From now on, all of it counts as written."""
    if unset_of(storage):
        delattr(storage, _ATTRIBUTE)
