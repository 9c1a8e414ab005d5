"""A builder whose results are computed only when something asks for their data."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from emu.fp_formats.arrays import Array
from emu.tl_interpreter.adapter import combine_function, model_of, tensor_like, tl, unwrap
from emu.tl_interpreter.batches.groups import Unbatchable
from emu.tl_interpreter.batches.language import BatchLanguage
from emu.tl_interpreter.replay import Operations, SteppingSemantic, is_tritons

ANYWHERE = frozenset({-1})

_DEEPEST = 100  # operations on the way to a value, beyond which they are forgotten
_WRITES = re.compile("store|scatter|atomic_(rmw|cas)|descriptor_reduce")
_READS = re.compile("load|descriptor_gather")
_FROM_FIRST_OPERAND = ("create_addptr", "create_make_tensor_descriptor")
# Of an address, these use only the alignment, unless they fetch something.
_PASSES_POINTERS_ON = re.compile(
    "addptr|splat|broadcast|expand_dims|reshape|trans|bitcast|load|store|atomic|descriptor"
)
ALIGNMENT_BYTES = 3  # the low bytes of an address that count as its alignment


def _unknown(*operands: Any) -> Any:
    raise Unbatchable


class Deferred:
    """Stands for a handle."""

    def __init__(self, compute: Callable[..., Any] = _unknown, operands: Sequence[Any] = ()) -> None:
        self._compute, self._operands = compute, operands
        self.depth, self.needs_load = 0, compute is _unknown
        self.bases: frozenset[int] = frozenset()  # the addresses of the arguments that a pointer comes from
        self.masks: frozenset[Deferred] = frozenset()  # where any of these is false, it may be undefined

    def forget(self) -> None:
        self._compute, self._operands, self.depth, self.needs_load = _unknown, (), 0, True

    def value(self) -> Any:
        value = self._compute(*map(_value_of, self._operands))
        self._compute, self._operands, self.depth, self.needs_load = lambda: value, (), 0, False
        return value

    @property
    def data(self) -> Array:
        return self.value().data  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        return self.value().dtype


def _value_of(operand: Any) -> Any:
    if type(operand) is Deferred:
        return operand.value()
    return list(map(_value_of, operand)) if type(operand) is list else operand


def deferred_among(operands: Iterable[Any]) -> Iterator[Deferred]:
    for operand in operands:
        if type(operand) is Deferred:
            yield operand
        elif type(operand) is list:
            yield from deferred_among(operand)


def _uses_only_alignment(name: str, arguments: tuple[Any, ...]) -> bool:
    if name == "hint":
        return all(amount > 0 and 256**ALIGNMENT_BYTES % amount == 0 for amount in arguments[-1])
    return bool(_PASSES_POINTERS_ON.search(name))


class DeferringBuilder:
    """`plain` computes what is asked for. Its loads see memory as it was before the launch."""

    def __init__(self, plain: BatchLanguage) -> None:
        self._plain, self._operations = plain.builder, Operations(plain.semantic)
        self.written: set[int] = set()  # the bases of all pointers that are written through
        self.uses_whole_addresses = False

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._plain, name)
        if name.startswith("create_") and name not in ("create_get_program_id", "create_inline_asm"):
            action = self._write if _WRITES.search(name) else self._read if _READS.search(name) else self.step
            member = partial(action, name)
        vars(self)[name] = member
        return member

    def step(self, name: str, *arguments: Any) -> Deferred:
        result, operands = Deferred(self._operations[name], arguments), list(deferred_among(arguments))
        for operand in operands:
            result.depth = max(result.depth, operand.depth + 1)
            result.needs_load |= operand.needs_load
        for operand in deferred_among(arguments[:1]) if name in _FROM_FIRST_OPERAND else operands:
            result.bases |= operand.bases
        if result.bases and result.bases != ANYWHERE and not _uses_only_alignment(name, arguments):
            self.uses_whole_addresses = True
        if name == "create_int_to_ptr":
            result.bases = ANYWHERE
        if result.depth > _DEEPEST:
            result.forget()
        self._follow(name, result, arguments, operands)
        return result

    def _follow(self, name: str, result: Deferred, arguments: tuple[Any, ...], operands: list[Deferred]) -> None:
        if self._plain.program.findings is not None and name in ("hint", "create_assume"):
            result.value()

    def decides(self, handle: Any) -> None:
        """A branch or a loop depends on it."""

    def several(self, count: int, name: str, *arguments: Any) -> list[Deferred]:
        results = self.step(name, *arguments)
        return [self.step("pick", results, number) for number in range(count)]

    def create_split(self, source: Any) -> list[Deferred]:
        return self.several(2, "create_split", source)

    def _read(self, name: str, *arguments: Any) -> Deferred:
        result = self.step(name, *arguments)
        result.needs_load, result.bases = True, ANYWHERE
        if "descriptor" in name:
            result.forget()  # a host's descriptor has more to it than its argument's bytes
        return result

    def _write(self, name: str, *arguments: Any) -> Deferred:
        self.written |= next(deferred_among(arguments)).bases or ANYWHERE
        result = self.step(name, *arguments)
        result.forget()
        result.bases = ANYWHERE
        return result


class _DeferringSemantic(SteppingSemantic):
    def _results_of(self, name: str, inputs: Sequence[Any], shape: Sequence[int], *arguments: Any) -> tuple[Any, ...]:
        function = unwrap(combine_function(arguments[1]))
        if not is_tritons(function.fn):
            # The kernel's own function may have hints and accesses.
            self._results(function, [tensor_like(model_of(item.dtype, (2,)), Deferred()) for item in [*inputs] * 2])
        return super()._results_of(name, inputs, shape, *arguments)

    def apply(self, function: Any, operands: Sequence[Array], dtypes: Sequence[Any]) -> list[Any]:
        raise Unbatchable


class DeferringLanguage(BatchLanguage):
    semantic_type = _DeferringSemantic  # type: ignore[assignment]
    most_iterations = 1 << 20

    def _depends_on_turns(self) -> bool:
        return bool(self.builder.writes.only_read)

    def _deciding(self, value: Any) -> None:
        if isinstance(value, tl.tensor):
            self.builder.decides(value.handle)

    def truth(self, condition: Any) -> bool:
        self._deciding(condition)
        return super().truth(condition)

    def iterate(self, loop: Any) -> Iterable[Any]:
        for name in ("start", "end", "step"):
            self._deciding(getattr(unwrap(loop), name, None))
        return super().iterate(loop)
