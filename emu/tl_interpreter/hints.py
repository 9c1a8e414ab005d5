"""Tests whether a hint is true. Hints are gone from the assembly, so only this engine can."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import storage_of
from emu.tl_interpreter.numbers import values_of
from emu.tl_interpreter.program import Program

MENTION = re.compile(r"\b(assume|multiple_of|max_contiguous|max_constancy)\b")


def _steps(values: Array, axis: int) -> Array:
    """From the element before, or 0."""
    return np.diff(values, axis=axis, prepend=values.take([0], axis))


def _not_multiples(values: Array, amounts: list[int], unit: int) -> Iterator[Array]:
    """The hint speaks of the first of each run of consecutive values."""
    continues = np.any([_steps(values, axis) == unit for axis in range(values.ndim)], axis=0)
    return ((values % amount != 0) & ~continues for amount in amounts if amount > 1)


def _broken_runs(values: Array, amounts: list[int], step: int) -> Iterator[Array]:
    for axis, amount in enumerate(amounts):
        yield (_steps(values, axis) != step) & (np.indices(values.shape)[axis] % max(amount, 1) != 0)


_VIOLATIONS: dict[str, Callable[[Array, list[int], int], Iterator[Array]]] = {
    "multiple_of": _not_multiples,
    "max_contiguous": _broken_runs,
    "max_constancy": lambda values, amounts, unit: _broken_runs(values, amounts, 0),
}


def verify_hint(program: Program, name: str, tensor: Any, amounts: list[int]) -> None:
    if program.findings is None or tensor.dtype.is_floating():
        return
    values = values_of(tensor.handle, tensor.dtype).astype(np.int64)
    unit = storage_of(tensor.dtype.element_ty).itemsize if tensor.dtype.is_ptr() else 1
    for is_false in _VIOLATIONS[name](values, amounts, unit):
        if is_false.any():
            index = tuple(np.argwhere(is_false)[0].tolist())
            value = f"the address {values[index]:#x}" if tensor.dtype.is_ptr() else values[index]
            which = f"element {list(index)}" if tensor.type.is_block() else "the value"
            program.report_hint(f"{name}(..., {amounts if len(amounts) > 1 else amounts[0]})", f"{which} is {value}")
            return
