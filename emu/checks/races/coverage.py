"""Which bytes of a storage are elements of a launch's arguments. Partly compiled by numba."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emu.checks.races.compiling import compiled
from emu.checks.races.records import Record, Records, dtype_of
from emu.machine.dispatch import TensorArgument


class _View(Record):
    start: int  # its lowest address
    span: int  # from there to its last byte
    run: int  # how many bytes follow one another without a gap
    first_axis: int
    axis_count: int


class _Axis(Record):
    length: int
    stride: int


class Coverage(NamedTuple):
    views: Records  # of `_View`
    axes: Records  # of `_Axis`; those of a view are in the order of falling stride


class Outline(NamedTuple):
    start: int
    span: int
    run: int
    axes: list[tuple[int, int]]


def outline_of(tensor: TensorArgument) -> Outline:
    """Where axes overlap or interleave, the gaps between their elements count as covered."""
    if tensor.shape is None or 0 in tensor.shape:
        return Outline(tensor.address, tensor.size, tensor.size, [])
    steps = [(length, stride) for length, stride in zip(tensor.shape, tensor.strides, strict=True) if length > 1]
    start = tensor.address + sum((length - 1) * stride for length, stride in steps if stride < 0)
    span = run = tensor.element_size
    axes: list[tuple[int, int]] = []
    for stride, length in sorted((abs(stride), length) for length, stride in steps if stride):
        has_gaps = stride > span or (stride == span and axes)
        span += (length - 1) * stride
        axes, run = ([(length, stride), *axes], run) if has_gaps else ([], span)
    return Outline(start, span, run, axes)


def coverage_of(outlines: Sequence[Outline]) -> Coverage:
    views, axes = [], list[tuple[int, int]]()
    for outline in outlines:
        views.append((outline.start, outline.span, outline.run, len(axes), len(outline.axes)))
        axes += outline.axes
    return Coverage(np.array(views, dtype_of(_View)), np.array(axes, dtype_of(_Axis)))


@compiled
def covered_bytes(coverage: Coverage, address: int) -> int:
    """How many bytes from the address on are within one argument's elements."""
    for number in range(len(coverage.views)):
        view: _View = coverage.views[number]
        offset = address - view.start
        if 0 <= offset < view.span:
            for position in range(view.first_axis, view.first_axis + view.axis_count):
                axis: _Axis = coverage.axes[position]
                offset -= min(offset // axis.stride, axis.length - 1) * axis.stride
            if offset < view.run:
                return view.run - offset
    return 0
