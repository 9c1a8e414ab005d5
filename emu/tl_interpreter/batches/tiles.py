"""The builder's operations on values, for a group of programs."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.native.lanes import bits
from emu.tl_interpreter import dots
from emu.tl_interpreter.adapter import Handle, TensorHandle, tl
from emu.tl_interpreter.batches.groups import TooMany, Unbatchable, rows_of, with_equal_rows
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.numbers import values_of

_MOST_ELEMENTS = 1 << 17  # in a value of all the group's programs, so that a few values fit the processor's cache
_ON_TWO_FLOATS = "fadd fsub fmul frem precise_divf approx_divf minnumf maxnumf minimumf maximumf"
_OTHERS = "add sub mul and or xor shl lshr ashr umulhi udiv urem sdiv srem minui maxui minsi maxsi iabs select addptr"
_OTHERS += " fdiv fma clampf fneg fabs floor ceil exp exp2 log log2 sin cos sqrt precise_sqrt rsqrt erf bitcast"
_OTHERS += " int_cast si_to_fp ui_to_fp fp_to_si fp_to_ui fp_to_fp fp_ext fp_trunc ptr_to_int int_to_ptr"
ELEMENTWISE = {f"create_{name}" for name in f"{_ON_TWO_FLOATS} {_OTHERS}".split()}
ELEMENTWISE |= {name for name in dir(Builder) if name.startswith(("create_icmp", "create_fcmp"))}


def _without_repeats(handle: TensorHandle) -> TensorHandle:
    """An axis along which it was broadcast gets a length of 1."""
    if 0 not in (strides := handle.data.strides):
        return handle
    return Handle(handle.data[tuple(slice(None) if stride else slice(1) for stride in strides)], handle.dtype)


def _spread(rows: Array, shape: Any) -> Array:
    """A view of it with that tile's shape."""
    if rows.shape == (whole := (len(rows), *shape)):
        return rows
    if not rows.flags.c_contiguous:
        return np.broadcast_to(rows, whole)
    # Several times quicker.
    strides = [stride * (size == wanted) for stride, size, wanted in zip(rows.strides, rows.shape, whole, strict=True)]
    return np.ndarray(whole, rows.dtype, rows, 0, strides)


def _once_for_repeats(operation: Callable[..., TensorHandle]) -> Callable[..., TensorHandle]:
    """Most addresses and masks are rows and columns that were broadcast."""

    def apply(self: "Tiles", *arguments: Any) -> TensorHandle:
        shapes = {item.data.shape[1:] or item.data.shape for item in arguments if isinstance(item, TensorHandle)}
        shape = shapes.pop() if len(shapes) == 1 else tuple(map(max, zip(*shapes, strict=True)))
        given = (_without_repeats(item) if isinstance(item, TensorHandle) else item for item in arguments)
        result = operation(self, *given)
        return Handle(_spread(rows_of(result), shape), result.dtype)

    return apply


def _with_one_nan(operation: Callable[..., TensorHandle]) -> Callable[..., TensorHandle]:
    """Which of two NaNs NumPy passes on depends on the length and layout of the arrays."""

    def apply(self: "Tiles", left: TensorHandle, right: TensorHandle) -> TensorHandle:
        result = operation(self, left, right)
        if np.isnan(values_of(result)).any():
            are_nans = np.isnan(values_of(left)) & np.isnan(values_of(right))
            if (are_nans & (bits(left.data) != bits(right.data))).any():
                raise Unbatchable
        return result

    return apply


class Tiles(Builder):
    def begin(self, indices: Array, ranks: Array) -> None:
        """The places of a group's programs in the grid, along x first, and in the batch."""
        self.indices, self.ranks = indices, ranks
        self.count, (width, height, _) = len(indices), self.program.grid
        ids = indices % width, indices // width % height, indices // (width * height)
        self._ids = [column[:1] if (column == column[0]).all() else column[:, None] for column in ids]

    def _require_room(self, shape: Any) -> None:
        if self.count > 1 and (size := math.prod(shape)) * self.count > _MOST_ELEMENTS:
            raise TooMany(_MOST_ELEMENTS // size)

    def create_get_program_id(self, axis: int) -> TensorHandle:
        return Handle(self._ids[axis].astype(np.int32), tl.int32)

    def create_splat(self, result: Any, source: TensorHandle) -> TensorHandle:
        return self.create_broadcast(self.create_reshape(source, [1] * len(result.shape)), result.shape)

    def create_broadcast(self, source: TensorHandle, shape: Any) -> TensorHandle:
        self._require_room(shape)
        return Handle(_spread(rows_of(source), shape), source.dtype)

    def create_unsplat(self, source: TensorHandle) -> TensorHandle:
        return self.create_reshape(source, [1])

    def create_reshape(self, source: TensorHandle, shape: Any, allow_reorder: bool = False) -> TensorHandle:
        return Handle((rows := rows_of(source)).reshape(len(rows), *shape), source.dtype)

    def create_expand_dims(self, source: TensorHandle, axis: int) -> TensorHandle:
        return super().create_expand_dims(Handle(rows_of(source), source.dtype), axis + 1)

    def create_trans(self, source: TensorHandle, order: Any) -> TensorHandle:
        return Handle(rows_of(source).transpose(0, *(axis + 1 for axis in order)), source.dtype)

    def create_cat(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self._joined(np.concatenate(with_equal_rows(rows_of(left), rows_of(right)), 1), left.dtype)

    def create_join(self, left: TensorHandle, right: TensorHandle) -> TensorHandle:
        return self._joined(np.stack(with_equal_rows(rows_of(left), rows_of(right)), -1), left.dtype)

    def _joined(self, rows: Array, dtype: Any) -> TensorHandle:
        self._require_room(rows.shape[1:])
        return Handle(rows, dtype)

    def create_split(self, source: TensorHandle) -> tuple[TensorHandle, ...]:
        rows = rows_of(source)
        return tuple(Handle(rows[..., half] if rows.ndim > 2 else rows[:, [half]], source.dtype) for half in (0, 1))

    def create_gather(self, source: TensorHandle, indices: TensorHandle, axis: int) -> TensorHandle:
        values, places = with_equal_rows(rows_of(source), rows_of(indices))
        return super().create_gather(Handle(values, source.dtype), Handle(places, indices.dtype), axis + 1)

    def create_histogram(self, values: TensorHandle, bins: int, mask: TensorHandle | None) -> TensorHandle:
        self._require_room([bins])
        rows, is_counted = with_equal_rows(
            bits(rows_of(values)), np.ones((1, 1), bool) if mask is None else rows_of(mask)
        )
        places = rows.astype(np.int64) + bins * np.arange(len(rows))[:, None]
        counts = np.bincount(places[is_counted & (rows < bins)], minlength=len(rows) * bins)
        return Handle(counts.reshape(-1, bins).astype(np.int32), tl.int32)

    def _multiplier(self) -> dots.Multiplier:
        return dots.Multiplier(self.program, self.options.num_warps, has_programs=True)

    def _alike(self, *handles: TensorHandle) -> list[TensorHandle]:
        arrays = with_equal_rows(*map(rows_of, handles))
        return [Handle(rows, handle.dtype) for rows, handle in zip(arrays, handles, strict=True)]

    def create_dot(self, a: TensorHandle, b: TensorHandle, c: TensorHandle, precision: Any, run: int) -> TensorHandle:
        a, b, c = self._alike(a, b, c)
        return super().create_dot(a, b, c, precision, run)

    def create_dot_scaled(self, *arguments: Any) -> TensorHandle:
        handles = self._alike(*(item for item in arguments if isinstance(item, TensorHandle)))
        if any(handle.data.ndim != handles[0].data.ndim for handle in handles):
            raise Unbatchable
        alike = iter(handles)
        return super().create_dot_scaled(
            *(next(alike) if isinstance(item, TensorHandle) else item for item in arguments)
        )

    def create_fma(self, *operands: TensorHandle) -> TensorHandle:
        result = super().create_fma(*operands)
        if np.isnan(values_of(result)).any() and any(np.isnan(values_of(item)).any() for item in operands):
            raise Unbatchable  # as in `_with_one_nan`
        return result

    def create_extern_elementwise(self, library: str, path: str, symbol: str, operands: Any, *rest: Any) -> Any:
        # NumPy has other routines for an operand that is one number.
        return super().create_extern_elementwise(library, path, symbol, self._alike(*operands), *rest)

    def create_assume(self, condition: TensorHandle) -> None:
        if self.program.findings is not None and not condition.data.all():
            raise Unbatchable


for _name in ELEMENTWISE:
    _operation = getattr(Tiles, _name)
    if _name.removeprefix("create_") in _ON_TWO_FLOATS.split():
        _operation = _with_one_nan(_operation)
    setattr(Tiles, _name, _once_for_repeats(_operation))
