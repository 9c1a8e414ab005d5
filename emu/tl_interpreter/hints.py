"""Tests whether a hint is true. Hints are gone from the assembly, so only this engine can."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle, storage_of
from emu.tl_interpreter.numbers import values_of
from emu.tl_interpreter.program import Program

MENTION = re.compile(r"\b(assume|multiple_of|max_contiguous|max_constancy)\b")


def _follows_on(values: Array, axis: int, step: int) -> Array:
    """Whether each element is the one before plus the step. The axis counts from the end."""
    earlier, later = ((..., part, *[slice(None)] * (-1 - axis)) for part in (slice(-1), slice(1, None)))
    follows = np.zeros(values.shape, bool)
    follows[later] = values[later] - values[earlier] == step
    return follows


def _not_multiples(values: Array, amounts: list[int], unit: int) -> Iterator[Array]:
    """The hint speaks of the first of each run of consecutive values."""
    begins = ~reduce(np.logical_or, (_follows_on(values, axis, unit) for axis in range(-len(amounts), 0)))
    for amount in amounts:
        if amount > 1:
            is_false = np.zeros_like(begins)
            is_false[begins] = values[begins] % amount != 0
            yield is_false


def _broken_runs(values: Array, amounts: list[int], step: int) -> Iterator[Array]:
    for axis, amount in enumerate(amounts, -len(amounts)):
        if amount > 1:
            positions = np.arange(values.shape[axis]).reshape(-1, *[1] * (-1 - axis))
            yield ~_follows_on(values, axis, step) & (positions % amount != 0)


_VIOLATIONS: dict[str, Callable[[Array, list[int], int], Iterator[Array]]] = {
    "multiple_of": _not_multiples,
    "max_contiguous": _broken_runs,
    "max_constancy": lambda values, amounts, unit: _broken_runs(values, amounts, 0),
}


def false_elements(name: str, handle: TensorHandle, dtype: Any, amounts: list[int]) -> Array | None:
    """None if the hint holds. It speaks of the last axes of the data."""
    if dtype.is_floating():
        return None
    values = values_of(handle, dtype)
    values = values.view(np.int64) if values.dtype == np.uint64 else values.astype(np.int64, copy=False)
    unit = storage_of(dtype.element_ty).itemsize if dtype.is_ptr() else 1
    return next((is_false for is_false in _VIOLATIONS[name](values, amounts, unit) if is_false.any()), None)


def verify_hint(program: Program, name: str, handle: TensorHandle, kind: Any, amounts: list[int]) -> None:
    if program.findings is None or (is_false := false_elements(name, handle, kind.scalar, amounts)) is None:
        return
    index = tuple(np.argwhere(is_false)[0].tolist())
    number = values_of(handle, kind.scalar).astype(np.int64)[index]
    value = f"the address {number:#x}" if kind.scalar.is_ptr() else number
    which = f"element {list(index)}" if kind.is_block() else "the value"
    program.report_hint(f"{name}(..., {amounts if len(amounts) > 1 else amounts[0]})", f"{which} is {value}")
