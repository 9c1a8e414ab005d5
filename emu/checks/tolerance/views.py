"""Copies of memory, and the tensors in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from emu.fp_formats import get_format
from emu.fp_formats.arrays import Array
from emu.native.lanes import bits

# The bytes of each storage, by its device address.
Memory = dict[int, Array]


def dtype_named(name: str) -> np.dtype[Any]:
    """By its name in a Triton signature. Floats that are not emulated count as integers."""
    if name in ("i1", "u1", "fp8e4b15"):
        return np.dtype(np.uint8)
    if name[0] in "iu":
        return np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    return np.dtype(np.float64 if name == "fp64" else get_format(name).dtype)


@dataclass(frozen=True)
class View:
    """A tensor's place in a storage."""

    name: str
    type: str
    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, as is the offset

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.type)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iu"

    def of(self, memory: Memory) -> Array:
        """An axis that only repeats its elements is given once."""
        shape = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return np.ndarray(shape, self.dtype, memory[self.storage], self.offset, self.strides)


def changed_elements(
    storage: int, views: Sequence[View], before: Memory, first: Memory, second: Memory
) -> Iterator[tuple[View, Array]]:
    """Each byte that either side changed counts once: for the first view that shows it, or else for its storage."""
    is_changed = (first[storage] != before[storage]) | (second[storage] != before[storage])
    unclaimed = {storage: is_changed.view(np.uint8)}
    own_views = [view for view in views if view.storage == storage]
    for view in (*own_views, *_views_of_whole_storage(own_views[0], len(is_changed))):
        marks = bits(view.of(unclaimed))
        changed = np.asarray(marks != 0)
        if changed.any():
            marks[...] = 0
            yield view, changed


def _views_of_whole_storage(view: View, length: int) -> tuple[View, View]:
    """As elements like those of `view`, and as bytes, for what is left at either end."""
    name, size = f"the storage of {view.name}", view.dtype.itemsize
    offset = view.offset % size
    elements = View(name, view.type, view.storage, offset, ((length - offset) // size,), (size,))
    return elements, View(name, "u8", view.storage, 0, (length,), (1,))
