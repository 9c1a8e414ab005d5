"""A launch as this engine gets it, and its kernel with the arguments made into values of the language."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from emu.machine.dispatch import TensorArgument
from emu.targets import Target
from emu.tl_interpreter.adapter import Handle, model_of, storage_of, tensor_like, tl
from emu.tl_interpreter.language import Language, as_value
from emu.tl_interpreter.program import Grid, Program

_Builder = TypeVar("_Builder")


@dataclass(frozen=True)
class Packed:
    """A run-time argument: its type in a signature, and its bytes."""

    kind: str
    data: bytes
    descriptor: Any = None  # a host's TensorDescriptor, whose base is in `data`


class Call(NamedTuple):
    function: Any  # a JITFunction
    target: Target
    backend: Any
    options: Any  # the backend's
    grid: Grid
    arguments: Sequence[Any]  # for each parameter a Packed, a constant, or a tuple of such
    tensors: Sequence[TensorArgument]

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    def builder(self, kind: Callable[[Program, Any, Any], _Builder], program: Program) -> _Builder:
        return kind(program, self.options, self.backend.get_codegen_implementation(self.options))


class Kernel:
    def __init__(self, call: Call, language: Language) -> None:
        self._call, self._language, self._body = call, language, language.body_of(call.function)

    def run(self) -> None:
        self._body(*self._arguments)

    @cached_property
    def _arguments(self) -> list[Any]:
        """Made by the first program, since a descriptor may fault."""
        return [self._argument(given) for given in self._call.arguments]

    def _handle(self, given: Packed, dtype: Any) -> Any:
        return Handle(np.frombuffer(given.data, storage_of(dtype)), dtype.to_ir(self._language.builder))

    def _argument(self, given: Any) -> Any:
        if isinstance(given, tuple):
            return as_value(getattr(given, "_make", tuple)(self._argument(item) for item in given))
        if not isinstance(given, Packed):
            return as_value(given)
        dtype, source = tl.str_to_ty(given.kind, None), given.descriptor
        if source is not None:
            dtype = tl.pointer_type(dtype.block_type.element_ty)
        value = tensor_like(model_of(dtype, ()), self._handle(given, dtype))
        if source is None:
            return value
        shape, strides, block = (
            [tl.constexpr(n) for n in row] for row in (source.shape, source.strides, source.block_shape)
        )
        descriptor = self._language.semantic.make_tensor_descriptor(value, shape, strides, block, source.padding)
        descriptor.handle.rounds_to_tf32 = getattr(source, "round_f32_to_tf32", False)
        return descriptor
