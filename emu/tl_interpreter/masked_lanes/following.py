"""Interprets a kernel with marks on its values, and notes where the marked ones are used."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from emu.checks.findings import Site
from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import TensorHandle, combine_function, ir, tl, unwrap
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.masked_lanes.marks import (
    ABSORBED,
    DISPLACING,
    LOADS,
    MARKS,
    PADDING,
    RULES,
    SPREAD,
    UNDEFINED,
    displacing,
    gravest,
    lowered,
    marks_of,
)
from emu.tl_interpreter.numbers import values_of
from emu.tl_interpreter.regions import Semantic
from emu.tl_interpreter.replay import ReplayingLanguage

_MOVES = {"reshape", "trans", "expand_dims", "broadcast", "cat", "join", "split", "splat", "unsplat", "gather"}
_KEEPING_SPREAD = {"fp_ext", "fp_trunc", "fp_to_fp", "si_to_fp", "int_cast"}
_ADDITIONS = (ir.ATOMIC_OP.ADD, ir.ATOMIC_OP.FADD, ir.ATOMIC_OP.OR, ir.ATOMIC_OP.XOR)


def _handles_in(arguments: Iterable[Any]) -> list[TensorHandle]:
    items = (
        item for argument in arguments for item in (argument if isinstance(argument, list | tuple) else [argument])
    )
    return [item for item in items if isinstance(item, TensorHandle)]


def _attach(handle: TensorHandle, marks: Array) -> None:
    if marks.any():
        handle.attr[MARKS] = marks


class MarkingBuilder:
    """Runs each operation on the plain builder, and then marks its result."""

    def __init__(self, plain: Builder) -> None:
        self._plain = plain
        self._numbers: dict[Any, tuple[int, Site]] = {}  # of the loads, by their lines
        self.uses: dict[int, tuple[int, Site, Site]] = {}  # for each load its gravest mark, itself and that use

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._plain, name)
        if name.startswith("create_"):
            member = vars(self)[name] = partial(self._operate, name.removeprefix("create_"), member)
        return member

    def _operate(self, name: str, operation: Callable[..., Any], *arguments: Any) -> Any:
        result, operands = operation(*arguments), _handles_in(arguments)
        if name in ("splat", "broadcast") or (name in _KEEPING_SPREAD and SPREAD in operands[0].attr):
            result.attr[SPREAD] = True
        if name in ("load", "masked_load"):
            self._mark_load(result, *(arguments[:3] if name == "masked_load" else (arguments[0], None, None)))
        elif not any(MARKS in operand.attr for operand in operands) or name in ("print", "assert", "assume"):
            pass
        elif name in RULES:
            _attach(result, RULES[name](result, *arguments))
        elif name in _MOVES:
            self._move(name, operation, result, arguments)
        elif name in ("masked_store", "atomic_store", "atomic_rmw"):
            self._note_write(operands, adds=name == "atomic_rmw" and arguments[0] in _ADDITIONS)
        elif name.startswith("descriptor_"):
            self._access_through(name.removeprefix("descriptor_"), result, *arguments)
        elif name == "store" or "atomic" in name or "descriptor" in name:
            for operand in operands:
                self.note_use(marks_of(operand), "used")
        else:
            _attach(result, gravest(*map(marks_of, operands)))
        return result

    def _mark_load(
        self, result: TensorHandle, pointers: TensorHandle, mask: TensorHandle | None, other: TensorHandle | None
    ) -> None:
        is_loaded, marks = True if mask is None else mask.data, marks_of(pointers)
        if MARKS in pointers.attr:
            # A zero keeps the address in bounds. Whether it changes anything shows in what becomes of the value.
            self.note_use(lowered(marks * is_loaded, ABSORBED), "used")
        if mask is None:
            return _attach(result, marks)
        if other is None and not mask.data.all():
            site = self._plain.program.site("loaded")
            number, _ = self._numbers.setdefault(site.chain, (len(self._numbers), site))
            filling: Any = np.int32(UNDEFINED + number)
        else:
            filling = np.int32(0) if other is None else marks_of(other)
        # A mask that such a zero turns off only keeps the lane out.
        deciding = lowered(marks_of(mask), ABSORBED, ~mask.data)
        return _attach(result, gravest(np.where(is_loaded, marks, filling), deciding))

    def _access_through(self, action: str, result: Any, *arguments: Any) -> None:
        """A descriptor masks off the elements outside its tensor."""
        kind, (descriptor, *rest) = (arguments[0], arguments[1:]) if action == "reduce" else (None, arguments)
        value = None if action in ("load", "gather") else rest.pop(0)
        if action in ("gather", "scatter"):
            pointers, inside = self._plain.rows_of(descriptor, *rest[:2])
            marks = gravest(marks_of(rest[0])[:, None], marks_of(rest[1]))
        else:
            pointers, inside = self._plain.block_of(descriptor, rest[0])
            marks = gravest(*map(marks_of, rest[0]))
        _attach(pointers, marks)
        if value is None:
            self._mark_load(result, pointers, None, None)
        else:
            self._note_write([pointers, value, inside], adds=kind == ir.DESCRIPTOR_REDUCE_KIND.ADD)

    def _note_write(self, operands: list[TensorHandle], adds: bool) -> None:
        pointers, value, *masks = operands
        marks = gravest(marks_of(pointers), marks_of(value), *map(marks_of, masks))
        marks = lowered(marks, ABSORBED, adds & (values_of(value) == 0) & (marks < DISPLACING))
        for mask in masks:
            marks = np.where(mask.data, marks, lowered(marks_of(mask), ABSORBED))
        self.note_use(marks, "used")

    def _move(self, name: str, operation: Callable[..., Any], result: Any, arguments: tuple[Any, ...]) -> None:
        def as_marks(argument: Any) -> Any:
            is_handle = isinstance(argument, TensorHandle)
            return TensorHandle(marks_of(argument).astype(np.int32), tl.int32) if is_handle else argument

        moved_count = 1 if name == "gather" else len(arguments)
        moved = operation(*map(as_marks, arguments[:moved_count]), *arguments[moved_count:])
        for handle, marks in zip(_handles_in([result]), _handles_in([moved]), strict=True):
            _attach(handle, gravest(marks.data, marks_of(arguments[1])) if name == "gather" else marks.data)

    def note_use(self, marks: Array, action: str) -> None:
        for mark in np.unique(marks[marks != 0]).tolist():
            if mark > self.uses.get(number := mark % LOADS, (0,))[0]:
                _, load = list(self._numbers.values())[number]
                self.uses[number] = mark, load, self._plain.program.site(action)


class _Skipping(Semantic):
    """Reduces and scans as if some elements were not there. Its last input says which are."""

    def _combine(self, function: Any, dtypes: list[Any], left: list[Array], right: list[Array]) -> list[Array]:
        both = super()._combine(function, dtypes[:-1], left[:-1], right[:-1])
        kept = [
            np.where(left[-1], np.where(right[-1], *parts[:2]), parts[2])
            for parts in zip(both, left, right, strict=False)
        ]
        return [*kept, left[-1] | right[-1]]


class _MarkingSemantic(Semantic):
    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder_fn: Any) -> tuple[Any, ...]:
        results = super().reduction(inputs, axis, region_builder_fn)
        if (marks := _marks_among(inputs)) is not None:
            without = self._skipping.reduction(self._with_presence(inputs, marks), axis, region_builder_fn)
            _mark_combined(results, without, marks.max(axis), region_builder_fn)
        return results

    def associative_scan(self, inputs: Sequence[Any], axis: int, region_builder_fn: Any, reverse: bool) -> Any:
        results = super().associative_scan(inputs, axis, region_builder_fn, reverse)
        if (marks := _marks_among(inputs)) is not None:
            present = self._with_presence(inputs, marks)
            without = self._skipping.associative_scan(present, axis, region_builder_fn, reverse)
            flip: Any = partial(np.flip, axis=axis) if reverse else np.asarray
            _mark_combined(results, without, flip(np.maximum.accumulate(flip(marks), axis)), region_builder_fn)
        return results

    @property
    def _skipping(self) -> Semantic:
        return _Skipping(self.builder, self._call)

    def _with_presence(self, inputs: Sequence[Any], marks: Array) -> list[Any]:
        return [*inputs, self.tensor_of(marks < PADDING, tl.int1)]


def _marks_among(inputs: Sequence[Any]) -> Array | None:
    is_marked = any(MARKS in item.handle.attr for item in inputs)
    return gravest(*(marks_of(item.handle) for item in inputs)) if is_marked else None


def _mark_combined(results: Sequence[Any], without: Sequence[Any], marks: Array, region_builder: Any) -> None:
    """`without` has the results of leaving out the marked elements, and then whether any others were there."""
    has_data = without[-1].handle.data
    is_sum = unwrap(combine_function(region_builder)) is tl.standard._sum_combine
    for result, other in zip(results, without, strict=False):
        values = values_of(result.handle)
        is_unchanged = np.isclose(values, values_of(other.handle), 1e-6 * result.dtype.is_floating(), 0, equal_nan=True)
        with_data = np.where(is_unchanged, lowered(marks, ABSORBED), displacing(marks))
        combined = np.where(has_data, with_data, lowered(marks, PADDING, is_sum & (values == 0)))
        _attach(result.handle, np.where(is_sum & (marks >= DISPLACING), marks, combined))


class MarkingLanguage(ReplayingLanguage):
    semantic_type = _MarkingSemantic

    def _note_branch(self, value: Any) -> None:
        if isinstance(value, tl.tensor) and MARKS in value.handle.attr:
            self.builder.note_use(marks_of(value.handle), "decides the branch")

    def truth(self, condition: Any) -> bool:
        self._note_branch(condition)
        return super().truth(condition)

    def iterate(self, loop: Any) -> Iterable[Any]:
        for name in ("start", "end", "step"):
            self._note_branch(getattr(unwrap(loop), name, None))
        return super().iterate(loop)
