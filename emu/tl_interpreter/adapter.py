"""The private parts of Triton that this engine builds on."""

from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.language import core
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, _get_np_dtype
from triton.runtime.jit import BoundConstexprFunction, ConstexprFunction, JITCallable, JITFunction

__all__ = [
    "BoundConstexprFunction",
    "CompilationError",
    "CompileTimeAssertionFailure",
    "ConstexprFunction",
    "Handle",
    "InterpreterBuilder",
    "JITCallable",
    "JITFunction",
    "TensorHandle",
    "TritonSemantic",
    "core",
    "ir",
    "model_of",
    "storage_of",
    "tensor_like",
    "tl",
    "unwrap",
]

unwrap = core._unwrap_if_constexpr

_STORAGE = {name: _get_np_dtype(tl.dtype(name)) for name in (*tl.dtype.SINT_TYPES, *tl.dtype.FP_TYPES, "int1")}
_STORAGE |= {f"u{name}": _STORAGE[name] for name in tl.dtype.SINT_TYPES}
_ADDRESS = np.dtype(np.uint64)
_models: dict[tuple[str, tuple[int, ...]], Any] = {}


class Handle(TensorHandle):
    """Quicker to make, since it does not compare the size of its data with its type."""

    def __init__(self, data: Any, dtype: Any) -> None:
        self.data, self.dtype = data, dtype
        self.attr: dict[str, Any] = {}


def tensor_like(model: Any, handle: Any) -> Any:
    """A tensor of the model's type, without working out its shape again."""
    tensor = object.__new__(tl.tensor)
    tensor.__dict__ = {**model.__dict__, "handle": handle}
    return tensor


def model_of(dtype: Any, shape: tuple[int, ...]) -> Any:
    """A tensor without a handle."""
    if (key := (dtype.name, shape)) not in _models:
        _models[key] = tl.tensor(None, tl.block_type(dtype, list(shape)) if shape else dtype)
    return _models[key]


def storage_of(dtype: Any) -> np.dtype[Any]:
    """As in the compiler, integers have no sign of their own. Floats that NumPy lacks are kept as codes."""
    return _STORAGE.get(dtype.scalar.name, _ADDRESS)  # type: ignore[no-any-return]


def combine_function(region_builder: Any) -> Any:
    """Triton hands a reduction's function over only inside the closure that would build its region."""
    return region_builder.__closure__[region_builder.__code__.co_freevars.index("combine_fn")].cell_contents


def line_of_def(function: JITFunction) -> int:
    """`src` starts there, after the decorators."""
    decorators = next(number for number, line in enumerate(function.raw_src) if line.lstrip().startswith("def "))
    return int(function.starting_line_number + decorators)
