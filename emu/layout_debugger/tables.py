"""Layouts as NumPy tables. An element is known by its index in the flattened tile."""

import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.errors import UsageError
from emu.layout_debugger.element_types import ElementType
from emu.layout_debugger.page import Drawable, Page, Panel, View
from emu.layouts.amd.banks import WORD, bank_of
from emu.targets import Target

Table = NDArray[np.int64]
Place = dict[str, int]

NOTHING = -1
_AXES = ("wave", "lane", "register")


def sizes(given: str | int | Sequence[int], what: str) -> tuple[int, ...]:
    """From "32x64", "3,5", a number or a sequence."""
    words = re.split(r"\s*[xX*,\u00d7]\s*|\s+", given.strip("()[], ")) if isinstance(given, str) else np.ravel(given)
    if not (len(words) and all(re.fullmatch(r"[0-9]{1,9}", str(word)) for word in words)):
        raise UsageError(f"cannot read {given!r} as {what}")
    return tuple(map(int, words))


class Layout(Drawable):
    def __init__(self, text: str, shape: tuple[int, ...]) -> None:
        self.text, self.shape = text, shape

    def _flat(self, element: str | int | Sequence[int]) -> int:
        position = sizes(element, "an element such as 3,5")
        if len(position) != len(self.shape) or any(np.greater_equal(position, self.shape)):
            raise UsageError(f"a tile of {self._shape_text} has no element {list(position)}")
        return int(np.ravel_multi_index(position, self.shape))

    def _position(self, flat: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(flat, self.shape)))

    def _positions(self, flat: Table) -> list[Any]:
        """Nested as `flat` is, with -1 for nothing."""
        positions = np.stack(np.unravel_index(np.maximum(flat, 0), self.shape), -1)
        return np.where(flat[..., None] == NOTHING, NOTHING, positions).tolist()

    @property
    def _shape_text(self) -> str:
        return "x".join(map(str, self.shape))

    @abstractmethod
    def _panel(self, title: str) -> Panel: ...

    def _page(self) -> Page:
        return Page("Layout", [View(f"{self._shape_text} tile", self.shape, [self._panel("Layout")])])


class RegisterLayout(Layout):
    """`elements[wave, lane, register]` is what each place holds. As in Triton, a register is one element wide."""

    def __init__(self, text: str, shape: tuple[int, ...], elements: Table, packed_bits: int = 0) -> None:
        super().__init__(text, shape)
        self.elements = elements
        self._packed_bits = packed_bits  # of an element, where an instruction fixes how they fill real registers

    def __repr__(self) -> str:
        return f"<RegisterLayout {self._shape_text} {self.text}>"

    @cached_property
    def _first(self) -> tuple[Table, ...]:
        found, places = np.unique(self.elements, return_index=True)
        return tuple(part.reshape(self.shape) for part in np.unravel_index(places[found >= 0], self.elements.shape))

    @property
    def wave(self) -> Table:
        """For each element of the tile, that of its first copy. Likewise `lane` and `register`."""
        return self._first[0]

    @property
    def lane(self) -> Table:
        return self._first[1]

    @property
    def register(self) -> Table:
        return self._first[2]

    @property
    def copies(self) -> int:
        return int(np.count_nonzero(self.elements == 0))

    def places(self, element: str | int | Sequence[int]) -> list[Place]:
        """The wave, lane and register of each copy."""
        return places_in(self.elements == self._flat(element))

    @cached_property
    def _unrepeated(self) -> Table:
        """The registers that hold no copy of an earlier one."""
        return np.sort(np.unique(self.elements[0, 0], return_index=True)[1])

    def as_json(self) -> dict[str, Any]:
        counts = dict(zip(("waves", "lanes", "registers"), self.elements.shape, strict=True))
        tables = {axis: table.tolist() for axis, table in zip(_AXES, self._first, strict=True)}
        packing = {"element_bits": self._packed_bits} if self._packed_bits else {}
        head = {"kind": "registers", "layout": self.text, "shape": list(self.shape), "copies": self.copies}
        return head | counts | packing | tables | {"elements": self._positions(self.elements)}

    def _panel(self, title: str) -> Panel:
        return Panel(title, self.text, "registers", self.elements)


def places_in(is_chosen: NDArray[np.bool_]) -> list[Place]:
    return [dict(zip(_AXES, place, strict=True)) for place in np.argwhere(is_chosen).tolist()]


class SharedLayout(Layout):
    """`offset` has each element's distance from the buffer's start, in elements and with any padding."""

    def __init__(self, text: str, offset: Table, element: ElementType, target: Target) -> None:
        super().__init__(text, offset.shape)
        self.offset, self._element, self._target = offset, element, target

    def __repr__(self) -> str:
        return f"<SharedLayout {self._shape_text} {self.text}>"

    @property
    def address(self) -> Table:
        """In bytes."""
        return self.offset * self._element.size

    @property
    def bank(self) -> Table:
        return bank_of(self._target, self.address)

    @cached_property
    def elements(self) -> Table:
        """What each offset holds; -1 for padding."""
        elements = np.full(self.offset.max() + 1, NOTHING)
        elements[self.offset.ravel()] = np.arange(math.prod(self.shape))
        return elements

    def places(self, element: str | int | Sequence[int]) -> list[Place]:
        """Its offset, address and bank."""
        return [self._place(int(self.offset.flat[self._flat(element)]))]

    def _place(self, offset: int) -> Place:
        address = offset * self._element.size
        return {"offset": offset, "address": address, "bank": bank_of(self._target, address)}

    @property
    def _rows(self) -> Table:
        """`elements`, in rows that span the banks once."""
        width = self._target.shared_banks * WORD // self._element.size
        return np.pad(self.elements, (0, -len(self.elements) % width), constant_values=NOTHING).reshape(-1, width)

    def as_json(self) -> dict[str, Any]:
        head = {"kind": "shared", "layout": self.text, "shape": list(self.shape), "dtype": self._element.name}
        facts = {"target": self._target.name, "banks": self._target.shared_banks}
        tables = {name: getattr(self, name).tolist() for name in ("offset", "address", "bank")}
        size = len(self.elements) * self._element.size
        return head | facts | {"bytes": size} | tables | {"elements": self._positions(self.elements)}

    def _panel(self, title: str) -> Panel:
        return Panel(title, self.text, "shared", self._rows[None], self._element.size)


def widest_move(source: Layout, destination: Layout) -> str:
    """The widest boundary that any element must cross. LDS lies outside every wave."""
    if not (isinstance(source, RegisterLayout) and isinstance(destination, RegisterLayout)):
        return "waves"
    held, wanted = (layout.elements[..., layout._unrepeated] for layout in (source, destination))
    if np.array_equal(held, wanted):
        return "nothing"
    if held.shape[:2] != wanted.shape[:2]:
        return "waves"
    waves, lanes, _ = held.shape
    for name, owners in (("registers", waves * lanes), ("lanes", waves)):
        apart = np.arange(owners)[:, None] << 32
        if np.isin(wanted.reshape(owners, -1) + apart, held.reshape(owners, -1) + apart).all():
            return name
    return "waves"
