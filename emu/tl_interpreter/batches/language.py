"""Branches, loops and reductions of a group of programs, and the Python that it must not run."""

import math
import re
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import Handle, TensorHandle, core, model_of, tensor_like, tl, unwrap
from emu.tl_interpreter.batches.groups import Unbatchable, agreed, rows_of, with_equal_rows
from emu.tl_interpreter.hints import false_elements
from emu.tl_interpreter.language import Function
from emu.tl_interpreter.numbers import signless, wrapped
from emu.tl_interpreter.program import ITERATIONS_IN_A_TURN
from emu.tl_interpreter.regions import Semantic
from emu.tl_interpreter.replay import ReplayingLanguage, is_tritons

_BLIND = (isinstance, hasattr, getattr, len, type)  # to a tensor's values
_PURE = (int, float, bool, str, abs, round, pow, divmod, sum, all, any, list, tuple, zip, enumerate, reversed, sorted)
_SHOWS = re.compile(r"\b(print|breakpoint|set_trace)\b")


def _has_tensors(item: Any) -> bool:
    return any(map(_has_tensors, item)) if isinstance(item, tl.tuple | tuple | list) else isinstance(item, tl.tensor)


class BatchSemantic(Semantic):
    def array_of(self, tensor: Any) -> Array:
        return rows_of(tensor.handle)

    def tensor_of(self, array: Array, dtype: Any) -> Any:
        rows = array if array.ndim > 1 else array[:, None]
        return tensor_like(model_of(dtype, array.shape[1:]), Handle(rows, signless(dtype)))

    def apply(self, function: Any, operands: Sequence[Array], dtypes: Sequence[Any]) -> list[Any]:
        raise Unbatchable

    def _flattened(self, data: Array) -> Array:
        return data.swapaxes(0, 1).reshape(data.shape[1], -1)

    def _unflattened(self, data: Array, shape: tuple[int, ...]) -> Array:
        length, programs, *others = shape
        rows = np.broadcast_to(data, (programs, length * math.prod(others)))
        return rows.reshape(programs, length, *others).swapaxes(0, 1)

    def _with_axis_first(self, inputs: Sequence[Any], axis: int | None) -> list[Array]:
        """The programs come second."""
        arrays = with_equal_rows(*map(self.array_of, inputs))
        return [rows.reshape(len(rows), -1).T if axis is None else np.moveaxis(rows, axis, 0) for rows in arrays]

    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder_fn: Any) -> tuple[Any, ...]:
        return super().reduction(inputs, None if axis is None else axis + 1, region_builder_fn)

    def associative_scan(self, inputs: Sequence[Any], axis: int, region_builder_fn: Any, reverse: bool) -> Any:
        return super().associative_scan(inputs, axis % len(inputs[0].shape) + 1, region_builder_fn, reverse)

    def verify(self, name: str, handle: TensorHandle, kind: Any, amounts: list[int]) -> None:
        if self.builder.program.findings is not None and false_elements(name, handle, kind.scalar, amounts) is not None:
            raise Unbatchable


class BatchLanguage(ReplayingLanguage):
    semantic_type = BatchSemantic
    # A loop's bound may come from memory that an earlier program has yet to write.
    most_iterations = 1 << 16

    def __init__(self, builder: Any, modules: dict[str, ModuleType]) -> None:
        super().__init__(builder, modules)
        self.begin()

    def begin(self) -> None:
        self._iterations = self.builder.program.iterations = 0

    def _only_value(self, bit: Array) -> bool:
        return bool(agreed(bit).item())

    def repeats(self, condition: Any) -> bool:
        if self.builder.program.iterations >= ITERATIONS_IN_A_TURN - 1 and self._depends_on_turns():
            raise Unbatchable
        return super().repeats(condition)

    def _depends_on_turns(self) -> bool:
        """Whether it matters that a long `while` loop lets the other programs run."""
        return True

    def _indices(self, bounds: list[Array], has_variable_step: bool, dtype: Any) -> Iterable[TensorHandle]:
        """Programs agree if they make as many turns, wherever each starts."""
        rows = np.concatenate(with_equal_rows(*(bound.reshape(-1, 1) for bound in bounds)), 1)
        counts = [len(self._range(start, end, step, has_variable_step)) for start, end, step in rows.tolist()]
        turns = agreed(np.array(counts)[:, None]).item()
        self._iterations += turns
        if self._iterations > self.most_iterations:
            raise Unbatchable
        starts, steps = (wrapped(rows[:, [column]], dtype).data for column in (0, 2))
        return (wrapped(starts + steps * np.array(turn).astype(steps.dtype), dtype) for turn in range(turns))

    def printable(self, item: Any) -> Any:
        if _has_tensors(item):
            raise Unbatchable
        return super().printable(item)

    def attribute(self, owner: Any, name: str) -> Any:
        if name == "handle":
            raise Unbatchable
        return super().attribute(owner, name)

    def _call_builtin(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not is_tritons(function):
            raise Unbatchable
        return super()._call_builtin(function, *args, **kwargs)

    def _call_constexpr(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _SHOWS.search(getattr(function, "__func__", function).src):
            raise Unbatchable
        return super()._call_constexpr(function, *args, **kwargs)

    def _call_python(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Any other function might do something that each program must do for itself."""
        is_value = isinstance(function, type) and issubclass(
            function, core.base_value | tuple | tl.range | tl.static_range
        )
        is_pure = function in _PURE or is_tritons(function) or getattr(function, "__module__", None) == "math"
        is_pure |= isinstance(unwrap(getattr(function, "__self__", None)), str)
        if not (is_value or function in _BLIND or (is_pure and not _has_tensors([*args, *kwargs.values()]))):
            raise Unbatchable
        return super()._call_python(function, *args, **kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise Unbatchable

    _debugger = kept = _refuse

    def _print(self, *args: Any, **kwargs: Any) -> None:
        # What a run for a check prints is thrown away.
        if not self.builder.program.is_rehearsal:
            raise Unbatchable
