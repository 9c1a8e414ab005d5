"""The ranges of reductions and scans, in any order that a layout may give them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from emu.checks.tolerance.ranges import Range, finite
from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import combine_function, tl, unwrap
from emu.tl_interpreter.bounds.doubts import DOUBT, Doubt, Run, doubt_of, largest, unit_roundoff
from emu.tl_interpreter.regions import Semantic

_SHORTEST_RUN = 16  # of elements that one thread holds, even in a small tile: one wide load's
_FIELDS = [("low", "f8"), ("high", "f8"), ("may_be_nan", "?"), ("identity", "i8")]


def sum_of(terms: Range, dtype: Any, depth: int, add: Callable[[Array], Array]) -> tuple[Range, Array]:
    """Before its last rounding, if no term passes through more than `depth` additions; and where it may overflow."""
    wide = np.longdouble if dtype.is_fp64() else np.float64
    low, high = add(terms.low.astype(wide)), add(terms.high.astype(wide))
    positive, negative = add(finite(terms.high).clip(0)), add(-finite(terms.low).clip(None, 0))
    # Whatever the order, no partial sum passes that of all the terms of one sign. Adding zero is exact.
    partial_sum, roundoff = np.maximum(positive, negative), unit_roundoff(dtype)
    roundings = np.minimum(add(terms.magnitude > 0) - 1, depth) - 1
    are_integers = add((terms.low != terms.high) | (terms.low != np.rint(terms.low))) == 0
    roundings = np.where(are_integers & (partial_sum * roundoff <= 1), 0, roundings.clip(0))
    # A float64 sum of two terms must not be rounded twice, which its own rounding here allows for.
    error = (roundings + dtype.is_fp64() * (add(terms.magnitude > 0) > 1)) * roundoff * partial_sum
    is_half_nan = np.isnan(low) != np.isnan(high)
    may_be_nan = (add(terms.may_be_nan) > 0) | np.isnan(low) | np.isnan(high)
    total = Range((low - error).astype(np.float64), (high + error).astype(np.float64), may_be_nan)
    return total, is_half_nan | ((partial_sum > largest(dtype)) & (np.minimum(positive, negative) > 0))


class BoundedSemantic(Semantic):
    """Its arrays are records, so that each value takes its range along."""

    @property
    def _run(self) -> Run:
        return self.builder.run  # type: ignore[no-any-return]

    def array_of(self, tensor: Any) -> Array:
        handle = tensor.handle
        records = np.empty(handle.data.shape, [("data", handle.data.dtype), *_FIELDS])
        parts = handle.data, *self._run.range_of(handle), doubt_of(handle).identity
        for name, part in zip(records.dtype.names or (), parts, strict=True):
            records[name] = part
        if self._run.skips_roundings:
            named = self._run.named(records["identity"], records.shape)
            records["identity"] = np.where(records["low"] < records["high"], named, records["identity"])
        return records

    def tensor_of(self, array: Array, dtype: Any) -> Any:
        tensor = super().tensor_of(array["data"].copy(), dtype)
        if array["identity"].any():
            low, high, may_be_nan, identity = (np.atleast_1d(array[name].copy()) for name, _ in _FIELDS)
            tensor.handle.attr[DOUBT] = Doubt(Range(low, high, may_be_nan), identity)
        return tensor

    def _depth(self, tensor: Any, axis: int | None) -> tuple[int, int]:
        """The most steps that one element can pass through, and those that it passes through in a tree.

        A thread combines its own elements in a chain, then the lanes make a tree, and then the warps a chain or tree.
        """
        shape, warps = tensor.handle.data.shape, self._run.options.num_warps
        size = tensor.handle.data.size
        length = size if axis is None else shape[axis]
        levels = max(length.bit_length() - 1, 1)
        own = max(size // (warps * self._run.program.target.wave_size), _SHORTEST_RUN)
        return min(length - 1, own + levels + warps), levels

    @contextmanager
    def _in_any_order(self, tensor: Any, axis: int | None) -> Iterator[None]:
        depth, levels = self._depth(tensor, axis)
        outer, self._run.reordering = self._run.reordering, depth / levels
        try:
            yield
        finally:
            self._run.reordering = outer

    def _sum(self, result: Any, source: Any, axis: int | None, add: Callable[[Array], Array]) -> None:
        run, dtype = self._run, result.handle.dtype
        run.bounds.roundings["sum", dtype.name] += 1
        run.bounds.may_lean = True  # a chain loses small terms that a tree keeps
        terms = run.range_of(source.handle, is_addend=True)
        terms = terms.moved(lambda part: np.broadcast_to(part, source.handle.data.shape))
        total, may_overflow = sum_of(terms, dtype, self._depth(source, axis)[0], lambda x: np.atleast_1d(add(x)))
        run.attach_rounded(result.handle, run.give_up(total, may_overflow, "has a sum that may overflow"), True)

    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder_fn: Any) -> tuple[Any, ...]:
        if not _is_float_sum(inputs, region_builder_fn):
            with self._in_any_order(inputs[0], axis):
                return super().reduction(inputs, axis, region_builder_fn)
        results = self.builder.plain_semantic.reduction(inputs, axis, region_builder_fn)
        self._sum(results[0], inputs[0], axis, partial(np.sum, axis=axis))
        return results  # type: ignore[no-any-return]

    def associative_scan(self, inputs: Sequence[Any], axis: int, region_builder_fn: Any, reverse: bool) -> Any:
        if not _is_float_sum(inputs, region_builder_fn):
            with self._in_any_order(inputs[0], axis):
                return super().associative_scan(inputs, axis, region_builder_fn, reverse)
        results = self.builder.plain_semantic.associative_scan(inputs, axis, region_builder_fn, reverse)
        flip = partial(np.flip, axis=axis) if reverse else np.asarray
        self._sum(results[0], inputs[0], axis, lambda terms: flip(np.cumsum(flip(terms), axis)))
        return results


def _is_float_sum(inputs: Sequence[Any], region_builder: Any) -> bool:
    return unwrap(combine_function(region_builder)) is tl.standard._sum_combine and inputs[0].dtype.is_floating()
