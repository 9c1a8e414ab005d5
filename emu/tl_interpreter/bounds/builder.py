"""Runs each operation on the plain builder, and then gives its result a range."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from emu.checks.tolerance.bounds import NoBound
from emu.checks.tolerance.ranges import UNBOUNDED, Range
from emu.targets import Feature
from emu.tl_interpreter.adapter import TensorHandle, tl
from emu.tl_interpreter.bounds import floats, functions, integers, products
from emu.tl_interpreter.bounds.doubts import DOUBT, FOUND, UNROUNDED, Doubt, Run, doubt_of, is_inexact
from emu.tl_interpreter.bounds.memory import UNSURE_ADDRESS, BoundedAccesses
from emu.tl_interpreter.bounds.regions import BoundedSemantic
from emu.tl_interpreter.language import Language

_RULES = floats.RULES | functions.RULES | products.RULES | integers.RULES
_ROUNDINGS = {"fadd", "fsub", "fmul", "fma", "fdiv", "precise_divf", "fp_to_fp", "fp_trunc", "si_to_fp", "ui_to_fp"}
_ROUNDINGS |= {*functions.RULES, *products.RULES}
# These can be inexact on exact operands.
_ALWAYS = {*functions.RULES, *products.RULES, "approx_divf", "fp_to_si", "fp_to_ui", "fp_to_fp"}
_MOVES = {"reshape", "trans", "expand_dims", "broadcast", "cat", "join", "split", "splat", "unsplat", "gather"}
# Memory follows the ranges of accesses itself, and the last three have no result.
_WITHOUT_RULE = {"load", "masked_load", "store", "masked_store", "tensor_pointer_store", "atomic_rmw", "atomic_cas"}
_WITHOUT_RULE |= {"atomic_load", "atomic_store", "print", "assert", "assume"}
_STORES_THROUGH_DESCRIPTORS = {"descriptor_store", "descriptor_scatter", "descriptor_reduce"}
_ELEMENTWISE = {"addptr", "ptr_to_int", "int_to_ptr", "umulhi"}


def _handles_in(arguments: Iterable[Any]) -> Iterator[TensorHandle]:
    for argument in arguments:
        if isinstance(argument, TensorHandle):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from _handles_in(argument)


class BoundedBuilder:
    def __init__(self, plain: BoundedAccesses, run: Run) -> None:
        self._plain, self.run = plain, run
        self.uses_atomic_results = False
        self.plain_semantic = Language(plain, {}).semantic
        self._always = set(_ALWAYS)
        if run.options.enable_fp_fusion:
            self._always.add("fmul")
        if run.program.target.has(Feature.NVIDIA):
            self._always.add("fdiv")
        if run.skips_roundings or run.flushes:
            self._always.update(floats.RULES)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._plain, name)
        if name.startswith("create_"):
            member = vars(self)[name] = partial(self._operate, name.removeprefix("create_"), member)
        return member

    def _operate(self, name: str, operation: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result, run = operation(*arguments, **keywords), self.run
        marked = [handle for handle in _handles_in(arguments) if handle.attr]
        if name in _ROUNDINGS and result.dtype.is_floating():
            run.bounds.roundings[name, result.dtype.name] += 1
        if any(FOUND in handle.attr for handle in marked):
            if name == "bitcast":
                result.attr[FOUND] = True
            else:
                self.uses_atomic_results = True
        if not (marked or name in self._always or (run.reordering and name in floats.RULES)):
            return result
        if name in _RULES:
            _RULES[name](run, result, *arguments, **keywords)
        elif name in _MOVES:
            self._move(name, operation, result, arguments)
        elif name not in _WITHOUT_RULE and (inexact := [handle for handle in marked if DOUBT in handle.attr]):
            self._give_up(name, result, arguments, inexact)
        return result

    def _give_up(self, name: str, result: Any, arguments: tuple[Any, ...], inexact: list[TensorHandle]) -> None:
        if name in _STORES_THROUGH_DESCRIPTORS:
            stored = next(_handles_in(arguments))
            if all(handle is stored for handle in inexact):
                return
        if name not in _ELEMENTWISE and name != "histogram":
            raise NoBound(UNSURE_ADDRESS, is_sensitive=True)
        reason = UNSURE_ADDRESS if name == "addptr" else f"has an operand of {name} that rounding can change"
        where = is_inexact(*inexact) if name in _ELEMENTWISE else True
        self.run.attach_where(result, where, self.run.give_up(UNBOUNDED, where, reason))

    def _move(self, name: str, operation: Callable[..., Any], result: Any, arguments: tuple[Any, ...]) -> None:
        """The operation is repeated on the numbers of its operands' elements, which shows where each went."""
        sources = list(_handles_in(arguments[:1] if name == "gather" else arguments))
        numbered, count = list(arguments), 0
        for place, argument in enumerate(arguments[:1] if name == "gather" else arguments):
            if isinstance(argument, TensorHandle):
                numbers = np.arange(count, count := count + argument.data.size, dtype=np.int32)
                numbered[place] = TensorHandle(numbers.reshape(argument.data.shape), tl.int32)
        doubts = [doubt_of(source) for source in sources]
        unrounded = [source.attr.get(UNROUNDED, doubt.range) for source, doubt in zip(sources, doubts, strict=True)]
        for handle, places in zip(_handles_in([result]), _handles_in([operation(*numbered)]), strict=True):

            def moved(*parts: Any, places: Any = places.data) -> Any:
                whole = (np.broadcast_to(part, source.data.shape) for part, source in zip(parts, sources, strict=True))
                return np.concatenate([part.ravel() for part in whole])[places]

            if any(DOUBT in source.attr for source in sources):
                values = Range(*map(moved, *(doubt.range for doubt in doubts)))
                handle.attr[DOUBT] = Doubt(values, moved(*(doubt.identity for doubt in doubts)))
                if handle.data.size > count and handle.dtype.is_floating():
                    self.run.bounds.may_lean = True
            if any(UNROUNDED in source.attr for source in sources):
                handle.attr[UNROUNDED] = Range(*map(moved, *unrounded))
        if name == "gather" and DOUBT in arguments[1].attr:
            values, identity = doubt_of(result)
            is_open = is_inexact(arguments[1])
            self.run.attach(
                result, self.run.give_up(values, is_open, "gathers by an index that rounding can change"), identity != 0
            )
            result.attr.pop(UNROUNDED, None)


class BoundedLanguage(Language):
    semantic_type = BoundedSemantic

    def _require_exact(self, value: Any) -> None:
        if isinstance(value, tl.tensor):
            if FOUND in value.handle.attr:
                self.builder.uses_atomic_results = True
            if np.any(is_inexact(value.handle)):
                raise NoBound("branches on a value that rounding can change", is_sensitive=True)

    def truth(self, condition: Any) -> bool:
        outcome = super().truth(condition)
        if isinstance(condition, tl.tensor):
            self._require_exact(self.semantic.cast(condition, tl.int1))
        return outcome

    def iterate(self, loop: Any) -> Iterable[Any]:
        for name in ("start", "end", "step"):
            self._require_exact(getattr(loop.value if isinstance(loop, tl.constexpr) else loop, name, None))
        return super().iterate(loop)
