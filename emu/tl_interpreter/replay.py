"""Triton's front end takes ten times as long over an operation as NumPy does. It runs once, and a recipe is kept."""

import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from triton import knobs

from emu import clock
from emu.tl_interpreter.adapter import JITFunction, core, tl
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.language import Function, Language
from emu.tl_interpreter.recipes import Recipe, Recorder, Unrecordable, describe
from emu.tl_interpreter.regions import Semantic

_MOST_RECIPES, _MOST_SETTINGS = 4096, 16
# These options change no operation of the language.
_FOR_THE_BACK_END = {"num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack", "enable_fp_fusion"}

_books: dict[str, dict[Hashable, Recipe | None]] = {}  # for each setting of the compiler; None where there is no recipe


def _book_for(builder: Builder) -> dict[Hashable, Recipe | None]:
    options = [item for item in vars(builder.options).items() if item[0] not in _FOR_THE_BACK_END]
    setting = repr((builder.program.target.name, options, knobs.language.fp32_default))
    if setting not in _books and len(_books) >= _MOST_SETTINGS:
        _books.clear()
    return _books.setdefault(setting, {})


def is_tritons(function: Any) -> bool:
    return str(getattr(function, "__module__", None)).startswith("triton.language.")


class SteppingSemantic(Semantic):
    """What works on the arrays themselves becomes one step of the builder."""

    def _results_of(self, name: str, inputs: Sequence[Any], shape: Sequence[int], *arguments: Any) -> tuple[Any, ...]:
        handles, types = [item.handle for item in inputs], [item.type for item in inputs]
        slots = self.builder.several(len(inputs), "region", name, handles, types, *arguments)
        return tuple(
            tl.tensor(slot, tl.block_type(item.dtype, shape) if shape else item.dtype)
            for slot, item in zip(slots, inputs, strict=True)
        )

    def reduction(self, inputs: Sequence[Any], axis: int | None, region_builder_fn: Any) -> tuple[Any, ...]:
        shape = [size for other, size in enumerate(inputs[0].type.shape) if axis not in (other, None)]
        return self._results_of("reduction", inputs, shape, axis, region_builder_fn)

    def associative_scan(self, inputs: Sequence[Any], axis: int, region_builder_fn: Any, reverse: bool) -> Any:
        return self._results_of("associative_scan", inputs, inputs[0].type.shape, axis, region_builder_fn, reverse)

    def verify(self, name: str, handle: Any, kind: Any, amounts: list[int]) -> None:
        self.builder.step("hint", name, handle, kind, amounts)


class _Recording(Language):
    semantic_type = SteppingSemantic

    def _print(self, *args: Any, **kwargs: Any) -> None:
        raise Unrecordable


class Operations(dict[str, Callable[..., Any]]):
    """What the name of each step stands for."""

    def __init__(self, semantic: Semantic) -> None:
        super().__init__(list=lambda *items: list(items), pick=operator.getitem, hint=semantic.verify)
        self._semantic, self["region"] = semantic, self._region

    def __missing__(self, name: str) -> Callable[..., Any]:
        self[name] = getattr(self._semantic.builder, name)
        return self[name]

    def _region(self, name: str, handles: list[Any], types: list[Any], *arguments: Any) -> list[Any]:
        inputs = [tl.tensor(handle, kind) for handle, kind in zip(handles, types, strict=True)]
        return [result.handle for result in getattr(self._semantic, name)(inputs, *arguments)]


class ReplayingLanguage(Language):
    """Makes the same calls of the builder as `Language` does, for operators and for all functions of Triton's own."""

    def __init__(self, builder: Builder, modules: dict[str, ModuleType]) -> None:
        super().__init__(builder, modules)
        self._book, self._operations = _book_for(builder), Operations(self.semantic)
        self._callees: dict[int, Function] = {}

    @cached_property
    def _recording(self) -> _Recording:
        return _Recording(Recorder(self.builder), self._modules)  # type: ignore[arg-type]

    def _record(self, key: Hashable, perform: Function, operands: Sequence[Any]) -> Recipe | None:
        recorder: Any = self._recording.builder
        # The plain way then raises the error again, or gives the warning each time.
        with warnings.catch_warnings(record=True, action="always") as given:
            try:
                recipe: Recipe | None = recorder.end(perform(self._recording, *recorder.begin(operands)))
            except Exception:
                recipe = None
        if len(self._book) >= _MOST_RECIPES:
            self._book.clear()
        recipe = self._book[key] = None if given else recipe
        return recipe

    def _replay(self, name: Hashable, perform: Function, *operands: Any) -> Any:
        """As `perform(language, *operands)`. Equal names must mean equal operations."""
        clock.stopping_point()
        handles: list[Any] = []
        try:
            key = name, *[describe(operand, handles) for operand in operands]
            recipe = self._book[key]
        except Unrecordable:
            recipe = None
        except KeyError:
            # At a debugger's prompt, Triton's functions are patched to use this language and no other.
            recipe = None if self.builder.program.is_debugged else self._record(key, perform, operands)
        return recipe.follow(self._operations, handles) if recipe else perform(self, *operands)

    def binary(self, name: str, left: Any, right: Any) -> Any:
        if type(left) is tl.tensor or type(right) is tl.tensor:
            return self._replay(name, lambda language, *pair: Language.binary(language, name, *pair), left, right)
        return super().binary(name, left, right)

    def item(self, owner: Any, index: Any) -> Any:
        if type(owner) is tl.tensor:
            return self._replay("item", Language.item, owner, index)
        return super().item(owner, index)

    def assigned(self, value: Any, annotation: Any = None) -> Any:
        return value if type(value) is tl.tensor else super().assigned(value, annotation)

    def callee(self, function: Any) -> Function:
        if known := self._callees.get(id(function)):
            return known
        if type(function) is MethodType and type(function.__self__) is tl.tensor:
            return partial(self.callee(function.__func__), function.__self__)
        python = function.fn if isinstance(function, JITFunction) else function
        is_operation = python is not function or (type(function) is FunctionType and core.is_builtin(function))
        if not (is_operation and is_tritons(python)):
            return super().callee(function)
        self._callees[id(function)] = partial(self._call_tritons, function, python)
        return self._callees[id(function)]

    def _call_tritons(self, function: Any, python: Function, /, *args: Any, **kwargs: Any) -> Any:
        def perform(language: Language, *operands: Any) -> Any:
            keywords = dict(zip(kwargs, operands[len(args) :], strict=True))
            return Language.callee(language, function)(*operands[: len(args)], **keywords)

        return self._replay((python, *kwargs), perform, *args, *kwargs.values())
