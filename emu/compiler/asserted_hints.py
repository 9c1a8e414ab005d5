"""Compiles a Gluon kernel with an assertion in place of each hint. They mean what `tl_interpreter/hints.py` tests."""

import hashlib
from pathlib import Path
from typing import Any

import triton.language as tl
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language._semantic import GluonSemantic

from emu.patches import Patches

FALSE_HINT = "the hint {} is false"


class AssertingSource(GluonASTSource):
    def hash(self) -> str:
        # An assertion holds the path of its file, which Triton's own key leaves out.
        parts = super().hash(), self.fn.fn.__code__.co_filename, Path(__file__).read_text()
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def make_ir(self, *arguments: Any, **keywords: Any) -> Any:
        with Patches() as patches:
            for hint in (assume, multiple_of, max_contiguous, max_constancy):
                patches.set(GluonSemantic, hint.__name__, hint)
            return super().make_ir(*arguments, **keywords)


def _everywhere(semantic: Any, condition: Any) -> Any:
    builder = semantic.builder

    def build_and(reduction: Any) -> None:
        outside, line = builder.get_insertion_point(), builder.get_loc()
        block = builder.create_block_with_parent(reduction.get_region(0), [builder.get_int32_ty()] * 2)
        builder.create_reduce_ret(builder.create_and(block.arg(0), block.arg(1)))
        builder.restore_insertion_point(outside)
        builder.set_loc(line)

    if not condition.shape:
        return condition
    # A row, since Triton before 3.8 cannot reduce an automatic layout to a scalar.
    row = semantic.reshape(semantic.cast(condition, tl.int32), [1, int(condition.numel)], can_reorder=False)
    (holds,) = semantic.reduction([row], 1, build_and)
    return semantic.not_equal(holds, semantic.to_tensor(0))


def _require(semantic: Any, condition: Any, name: str, amounts: list[int] | None = None) -> None:
    # All lanes fail together. Otherwise the others may run on first, and fail a true hint for want of their neighbours.
    condition = _everywhere(semantic, condition)
    given = "" if amounts is None else f", {amounts if len(amounts) > 1 else amounts[0]}"
    semantic.builder.create_assert(condition.handle, FALSE_HINT.format(f"{name}(...{given})"))


def _as_integers(semantic: Any, tensor: Any) -> tuple[Any, int]:
    """And the step between consecutive ones."""
    unit = max(tensor.dtype.element_ty.primitive_bitwidth // 8, 1) if tensor.dtype.is_ptr() else 1
    return semantic.cast(tensor, tl.int64), unit


def _positions(semantic: Any, tensor: Any, axis: int) -> Any:
    """Of each element along the axis."""
    shape, layout = [int(size) for size in tensor.shape], tensor.type.layout
    others = [other for other in range(len(shape)) if other != axis]
    if not isinstance(layout, gl.AutoLayout | gl.CoalescedLayout):
        for other in reversed(others):
            layout = gl.SliceLayout(other, layout)
    positions = semantic.arange(0, shape[axis], layout)
    for other in others:
        positions = semantic.expand_dims(positions, other)
    return semantic.broadcast_impl_value(positions, tensor)[0]


def _steps(semantic: Any, values: Any, axis: int) -> Any:
    """From the element before, or 0."""
    positions = _positions(semantic, values, axis)
    is_later = semantic.cast(semantic.not_equal(positions, semantic.to_tensor(0)), tl.int32)
    return semantic.sub(values, semantic.gather(values, semantic.sub(positions, is_later, False), axis), False)


def _is_multiple(semantic: Any, values: Any, amount: int) -> Any:
    return semantic.equal(semantic.mod(values, amount), semantic.to_tensor(0))


def _require_runs(semantic: Any, name: str, tensor: Any, amounts: list[int], is_rising: bool) -> Any:
    if not tensor.dtype.is_floating():
        values, unit = _as_integers(semantic, tensor)
        for axis, amount in enumerate(amounts):
            if amount > 1:
                continues = semantic.equal(_steps(semantic, values, axis), semantic.to_tensor(unit * is_rising))
                begins = _is_multiple(semantic, _positions(semantic, values, axis), amount)
                _require(semantic, semantic.or_(continues, begins), name, amounts)
    return tensor


def assume(semantic: Any, condition: Any) -> None:
    _require(semantic, condition, "assume")


def multiple_of(semantic: Any, tensor: Any, amounts: list[int]) -> Any:
    if not tensor.dtype.is_floating() and max(amounts) > 1:
        values, unit = _as_integers(semantic, tensor)
        holds = _is_multiple(semantic, values, max(amounts))
        for axis in range(len(tensor.shape)):
            holds = semantic.or_(holds, semantic.equal(_steps(semantic, values, axis), semantic.to_tensor(unit)))
        _require(semantic, holds, "multiple_of", amounts)
    return tensor


def max_contiguous(semantic: Any, tensor: Any, amounts: list[int]) -> Any:
    return _require_runs(semantic, "max_contiguous", tensor, amounts, is_rising=True)


def max_constancy(semantic: Any, tensor: Any, amounts: list[int]) -> Any:
    return _require_runs(semantic, "max_constancy", tensor, amounts, is_rising=False)
