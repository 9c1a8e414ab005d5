"""Draws a layout as a grid of text, in colour if asked."""

import colorsys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
import numpy as np

from emu.layout_debugger.tables import NOTHING, Layout, RegisterLayout, SharedLayout, Table
from emu.layout_debugger.wording import counted
from emu.layouts.amd.banks import WORD

Paint = Callable[[str, float, int], str]  # text, a hue from 0 to 1, and a shade


def in_colour(text: str, hue: float, shade: int) -> str:
    red, green, blue = (round(5 * part) for part in colorsys.hls_to_rgb(hue + 0.58, 0.66 + 0.16 * (shade % 2), 0.8))
    return click.style(text, fg="black", bg=16 + 36 * red + 6 * green + blue)


def plain(text: str, hue: float, shade: int) -> str:
    return text


def _register_name(layout: RegisterLayout, register: int) -> str:
    if not (bits := layout._packed_bits):
        return str(register)
    number, low = divmod(register * bits, 32)
    return f"v{number}" + (f".{low}" if bits < 32 else "")


def _grid(
    heads: Sequence[str], labels: Sequence[str], cells: list[list[str]], hues: Any, shades: Table, paint: Paint
) -> Iterator[str]:
    width = max(len(text) for row in (heads, *cells) for text in row) + 1
    margin = max(map(len, labels))
    yield " " * margin + "".join(head.rjust(width) for head in heads)
    for label, *row in zip(labels, cells, hues.tolist(), shades.tolist(), strict=True):
        yield label.rjust(margin) + "".join(paint(text.rjust(width), *tone) for text, *tone in zip(*row, strict=True))


def _names(layout: Layout, elements: Table) -> list[list[str]]:
    return [["-" if NOTHING in at else ",".join(map(str, at)) for at in row] for row in layout._positions(elements)]


def heading(layout: RegisterLayout | SharedLayout) -> Iterator[str]:
    yield layout.text
    if isinstance(layout, SharedLayout):
        size, banks = len(layout.elements) * layout._element.size, layout._target.shared_banks
        tile = f"{layout._shape_text} {layout._element.name}"
        yield f"{tile}: {size:,} bytes in the {banks} banks of {layout._target.name}"
    else:
        waves, lanes, registers = layout.elements.shape
        copies = f"; each element is in {layout.copies} places" if layout.copies > 1 else ""
        held = f"{counted(registers, 'element')} in each lane"
        yield f"{layout._shape_text}: {counted(waves, 'wave')} of {lanes} lanes, {held}{copies}"


def by_element(layout: RegisterLayout | SharedLayout, paint: Paint) -> Iterator[str]:
    """The tile, with its leading dimensions one below another."""
    columns = layout.shape[-1]
    if isinstance(layout, SharedLayout):
        yield "each element's offset:bank"
        offsets, banks = layout.offset.reshape(-1, columns), layout.bank.reshape(-1, columns)
        cells = [[f"{offset}:{bank}" for offset, bank in row] for row in np.stack([offsets, banks], -1).tolist()]
        hues, shades = banks / layout._target.shared_banks, banks
    else:
        places = np.stack([layout.wave, layout.lane, layout.register], -1).reshape(-1, columns, 3)
        bit = ".lowest bit" if 0 < layout._packed_bits < 32 else ""
        yield "each element's " + (f"lane:register{bit}" if layout._packed_bits else "wave:lane:register")
        skipped = bool(layout._packed_bits)
        cells = [
            [":".join((str(wave), str(lane), _register_name(layout, item))[skipped:]) for wave, lane, item in row]
            for row in places.tolist()
        ]
        waves, lanes, _ = layout.elements.shape
        hues = places[..., 0] / waves if waves > 1 else places[..., 1] / lanes
        shades = np.bitwise_count(places[..., 1])
    labels = [",".join(map(str, row)) for row in np.ndindex(layout.shape[:-1])]
    yield from _grid([str(column) for column in range(columns)], labels, cells, hues, shades, paint)


def by_place(layout: RegisterLayout | SharedLayout, paint: Paint) -> Iterator[str]:
    """The hardware, with the element in each place."""
    if isinstance(layout, SharedLayout):
        yield "the element at each address; a column is a bank"
        elements, size = layout._rows, layout._element.size
        banks = np.broadcast_to(np.arange(elements.shape[1]) * size // WORD, elements.shape)
        heads, labels = list(map(str, banks[0])), [f"byte {row * banks.shape[1] * size}" for row in range(len(banks))]
        hues, shades = banks / layout._target.shared_banks, banks
    else:
        yield "the element in each register"
        waves, lanes, registers = layout.elements.shape
        elements = layout.elements.reshape(-1, registers)
        heads = [_register_name(layout, register) for register in range(registers)]
        labels = [f"wave {wave} lane {lane:2}" for wave in range(waves) for lane in range(lanes)]
        shades = np.broadcast_to(np.arange(waves * lanes)[:, None], elements.shape)
        hues = shades // lanes / waves
    yield from _grid(heads, labels, _names(layout, elements), hues, shades, paint)
