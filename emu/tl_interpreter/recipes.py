"""What an operation of the language asks of the builder. It depends only on its operands' types and constants."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from enum import Enum
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from emu.tl_interpreter.adapter import InterpreterBuilder, ir, tensor_like, tl

Step = tuple[str, Callable[[list[Any]], Sequence[Any]], int, list[int]]

_PLAIN_CONSTANTS = {int, bool, str, type(None), ir.PROPAGATE_NAN}


class Unrecordable(Exception):
    """The operation needs more than types and constants."""


def describe(operand: Any, handles: list[Any]) -> Hashable:
    """Equal for operands that the language treats alike. The handles of its tensors are added to `handles`."""
    kind = type(operand)
    if kind is tl.tensor:
        handles.append(operand.handle)
        return operand.type.name  # type: ignore[no-any-return]
    if kind is tl.constexpr:
        value = operand.value
        return value if type(value) is int else (kind, _describe_constant(value))
    if kind is tl.tuple:
        return kind, tuple(operand.type.fields or ()), *[describe(item, handles) for item in operand.values]
    return _describe_constant(operand)


def _describe_constant(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind in _PLAIN_CONSTANTS or isinstance(value, Enum):
        return kind, value
    if kind is float and value == value:
        return kind, value.hex()  # -0.0 equals 0.0
    if kind is tl.dtype or kind is tl.pointer_type:
        return kind, value.name
    if kind is slice:
        return kind, *map(_describe_constant, (value.start, value.stop, value.step))
    if kind is tuple or kind is list:
        return kind, *map(_describe_constant, value)
    if kind is tl.constexpr:
        return kind, _describe_constant(value.value)
    raise Unrecordable


class Slot:
    """Stands for a handle while a recipe is recorded. It has no data, so an operation that looks at values fails."""

    __slots__ = ("place",)

    def __init__(self, place: int) -> None:
        self.place = place


class Recipe(NamedTuple):
    places: list[Any]  # after those of the operands' handles: the constants, and None for each step's result
    steps: list[Step]  # a name, what picks its arguments, the place of its result, and the places last used by it
    result: Callable[[list[Any]], Any]

    def follow(self, operations: Mapping[str, Callable[..., Any]], handles: list[Any]) -> Any:
        values = handles + self.places
        for name, arguments_in, place, spent in self.steps:
            values[place] = operations[name](*arguments_in(values))
            for other in spent:
                values[other] = None
        return self.result(values)


class Recorder:
    """A builder that only takes notes."""

    def __init__(self, builder: Any) -> None:
        # A recipe may refer to the recorder, so this must not keep the launch's tensors alive through the builder.
        self.options, self.codegen_fns, self._types = builder.options, builder.codegen_fns, InterpreterBuilder()
        self._places: list[Any] = []
        self._steps: list[tuple[str, list[int], int]] = []
        self._operand_count = 0

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_ty") or name == "get_cache_policy":
            return getattr(self._types, name)
        if name.startswith(("create_", "get_")):
            return partial(self.step, name)
        raise AttributeError(name)

    def begin(self, operands: Iterable[Any]) -> list[Any]:
        """Returns the operands with slots for their handles, in the order of `describe`."""
        self._places, self._steps = [], []
        stand_ins = [self._stand_in(operand) for operand in operands]
        self._operand_count = len(self._places)
        return stand_ins

    def _stand_in(self, operand: Any) -> Any:
        if type(operand) is tl.tuple:
            return tl.tuple([self._stand_in(item) for item in operand.values], operand.type)
        return tensor_like(operand, Slot(self._add(None))) if type(operand) is tl.tensor else operand

    def _add(self, value: Any) -> int:
        self._places.append(value)
        return len(self._places) - 1

    def _place_of(self, argument: Any) -> int:
        if isinstance(argument, list | tuple) and any(isinstance(item, Slot) for item in argument):
            argument = self.step("list", *argument)
        return argument.place if isinstance(argument, Slot) else self._add(argument)

    def step(self, name: str, *arguments: Any) -> Slot:
        places = [self._place_of(argument) for argument in arguments]
        self._steps.append((name, places, self._add(None)))
        return Slot(self._steps[-1][-1])

    def several(self, count: int, name: str, *arguments: Any) -> list[Slot]:
        """A step with several results."""
        results = self.step(name, *arguments)
        return [self.step("pick", results, number) for number in range(count)]

    def create_split(self, source: Slot) -> list[Slot]:
        return self.several(2, "create_split", source)

    def end(self, result: Any) -> Recipe:
        needed: set[int] = set()
        steps: list[Step] = []
        rebuild, made = _rebuilder(result, needed), {place for *_, place in self._steps}
        for name, places, place in reversed(self._steps):
            # One place alone would give its value, and not a sequence.
            pick = itemgetter(*places) if len(places) > 1 else itemgetter(_slice_of(places))
            steps.append((name, pick, place, [other for other in places if other in made and other not in needed]))
            needed.update(places)
        return Recipe(self._places[self._operand_count :], steps[::-1], rebuild)


def _slice_of(places: list[int]) -> slice:
    return slice(places[0], places[0] + 1) if places else slice(0)


def _rebuilder(result: Any, needed: set[int]) -> Callable[[list[Any]], Any]:
    if type(result) is tl.tensor:
        needed.add(place := result.handle.place)
        return lambda values: tensor_like(result, values[place])
    if type(result) is tl.tuple:
        items = [_rebuilder(item, needed) for item in result.values]
        return lambda values: tl.tuple([item(values) for item in items], result.type)
    _describe_constant(result)
    return lambda values: result
