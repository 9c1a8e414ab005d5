"""Turns a layout, however it is given, into tables, and says why not where it does not fit."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from emu.compiler import layout_algebra
from emu.compiler.isolation import Refusal
from emu.compiler.layout_algebra import Bases, Shape, Vectors
from emu.compiler.layout_text import Pasted, read_layout
from emu.errors import UnsupportedError, UsageError
from emu.layout_debugger.element_types import element_type
from emu.layout_debugger.tables import NOTHING, RegisterLayout, SharedLayout, Table, sizes
from emu.layouts.amd.matrix import matrix_operand
from emu.layouts.amd.matrix_forms import find_form
from emu.machine.dispatch import Dispatch
from emu.machine.observers.observer import Work
from emu.runtime.options import DEFAULT_TARGET
from emu.targets import TARGETS, Target, find_target

GivenShape = str | int | Sequence[int] | None

_MOST_PLACES = 1 << 22


def pasted(layout: Any) -> Pasted:
    layout = getattr(layout, "value", layout)  # out of a constexpr
    if isinstance(layout, Pasted):
        return layout
    if isinstance(layout, RegisterLayout | SharedLayout):
        return Pasted(layout.text, layout.shape, layout._element.name if isinstance(layout, SharedLayout) else None)
    if isinstance(layout, str | os.PathLike):
        return read_layout(layout)
    if not hasattr(layout, "_to_ir"):
        raise UsageError(f"a layout is TTGIR text, FILE#alias or a Gluon layout, not {type(layout).__name__}")
    try:
        return Pasted(layout_algebra.gluon_attribute(layout))
    except Refusal as refusal:
        raise UsageError(f"Triton refuses the layout {layout}: {refusal}") from None


def amd_target(name: str) -> Target:
    if not (target := find_target(name)).runs_assembly:
        raise UsageError(f"the layout debugger is for AMD targets, and {target.name} is none")
    return target


def with_waves(work: Work) -> Dispatch:
    if not isinstance(work, Dispatch):
        raise UsageError("the layout debugger needs the isa engine")
    return work


def checked_shape(given: GivenShape) -> Shape:
    if given is None:
        raise UsageError("the tile's shape is needed, as in --shape 32x32")
    shape = sizes(given, "a shape such as 32x32")
    if any(size.bit_count() != 1 for size in shape):
        raise UsageError(f"each size of a tile must be a power of two, but the shape is {'x'.join(map(str, shape))}")
    if math.prod(shape) > 1 << 20 or len(shape) > 20:
        raise UsageError("the shape is too large: a Triton tensor has at most 2^20 elements")
    return shape


def show(
    layout: Any, shape: GivenShape = None, *, dtype: Any = None, target: str | None = None
) -> RegisterLayout | SharedLayout:
    """Where a layout puts each element of a tile.

    layout: TTGIR text, a file of it, "FILE#alias", or a Gluon layout. A whole type brings its shape and dtype.
    dtype: decides a shared layout's banks; f32 by default.
    target: decides the banks too, and must have the layout's wave size. By default any wave size will do.
    """
    given = pasted(layout)
    tile = checked_shape(given.shape if shape is None else shape)
    element = element_type(dtype or given.dtype or "f32")
    gpu = amd_target(target or given.target or DEFAULT_TARGET)
    try:
        bases = layout_algebra.bases_of(given.attribute, tile, element.ttgir)
    except Refusal as refusal:
        raise UsageError(f"Triton refuses the layout {given.attribute[:400]}: {refusal}") from None
    _require_fit(bases, tile)
    if "offset" in bases.vectors:
        return SharedLayout(given.attribute, _offsets(bases), element, gpu)
    lanes = 1 << len(bases.vectors["lane"])
    if lanes not in ((gpu.wave_size,) if target else (32, 64)):
        having = f"{gpu.name} has a wave size of {gpu.wave_size}" if target else "the wave size is 32 or 64"
        raise UsageError(f"the layout is for waves of {lanes} lanes, but {having}")
    waves, lanes_, registers = (_span(bases.vectors[name], tile) for name in ("wave", "lane", "register"))
    elements = waves[:, None, None] ^ lanes_[:, None] ^ registers
    _require_cover(elements, tile)
    return RegisterLayout(given.attribute, tile, elements)


def _require_fit(bases: Bases, shape: Shape) -> None:
    if bases.vectors["workgroup"]:
        raise UnsupportedError("this layout spans several workgroups, which the layout debugger does not cover")
    vectors = [vector for group in bases.vectors.values() for vector in group]
    if 1 << len(vectors) > _MOST_PLACES:
        raise UsageError(f"the layout has 2^{len(vectors)} places, far more than a workgroup holds")
    if bases.shape != shape or any(
        len(vector) != len(shape) or min(np.subtract(shape, vector)) < 1 for vector in vectors
    ):
        made_for = "x".join(map(str, bases.shape)) if bases.shape != shape else "a larger one"
        raise UsageError(f"the layout does not suit the shape {'x'.join(map(str, shape))}: it is for {made_for}")


def _span(vectors: Vectors, shape: Shape) -> Table:
    """The element at each index. Sizes are powers of two, so flat indices combine by XOR as coordinates do."""
    elements = np.zeros(1, np.int64)
    for vector in vectors:
        elements = np.concatenate([elements, elements ^ np.ravel_multi_index(vector, shape)])
    return elements


def _require_cover(elements: Table, shape: Shape) -> None:
    if len(missing := np.flatnonzero(np.bincount(elements.ravel(), minlength=math.prod(shape)) == 0)):
        position = list(map(int, np.unravel_index(missing[0], shape)))
        raise UsageError(f"the layout does not cover the shape: element {position} has no place")


def _offsets(bases: Bases) -> Table:
    elements = _span(bases.vectors["offset"], bases.shape)
    _require_cover(elements, bases.shape)
    offsets = np.unique(elements, return_index=True)[1].reshape(bases.shape)
    padded = offsets + sum(offsets // interval * amount for interval, amount in bases.padding)
    if padded.max() > _MOST_PLACES:
        raise UsageError(f"with its padding the buffer has {padded.max() + 1:,} elements, far more than LDS holds")
    return padded


def target_with(instruction: str) -> Target:
    """The default target if it has this matrix instruction, or else the first that does."""
    for target in (TARGETS[DEFAULT_TARGET], *TARGETS.values()):
        try:
            find_form(target, instruction)
        except UsageError:
            continue
        return target
    raise UsageError(f"no target has a matrix instruction {instruction!r}; give --target for a list")


def show_operand(instruction: str, operand: str, *, dtype: Any = None, target: str | None = None) -> RegisterLayout:
    """Where a matrix instruction keeps "A", "B", "C", "D", "scale_a", "scale_b" or "index".

    Blocks are a first dimension.
    dtype: the format of A or B, for an instruction that takes several widths.
    """
    gpu = amd_target(target) if target else target_with(instruction)
    found = matrix_operand(gpu.name, instruction, operand, dtype if operand.upper() in ("A", "B") else None)
    items = (32 * found.register + found.low_bit) // found.bit_width
    elements = np.full((1, gpu.wave_size, items.max() + 1), NOTHING)
    for distance in found.lane_offsets:
        elements[0, found.lane + distance, items] = np.arange(items.size).reshape(items.shape)
    text = f"operand {operand} of {find_form(gpu, instruction).name} on {gpu.name}"
    return RegisterLayout(text, items.shape[len(items) == 1 :], elements, found.bit_width)
