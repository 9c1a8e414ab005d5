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
    "InterpreterBuilder",
    "JITCallable",
    "JITFunction",
    "TensorHandle",
    "TritonSemantic",
    "core",
    "ir",
    "storage_of",
    "tl",
    "unwrap",
]

unwrap = core._unwrap_if_constexpr

_STORAGE = {name: _get_np_dtype(tl.dtype(name)) for name in (*tl.dtype.SINT_TYPES, *tl.dtype.FP_TYPES, "int1")}


def storage_of(dtype: Any) -> np.dtype[Any]:
    """As in the compiler, integers have no sign of their own. Floats that NumPy lacks are kept as codes."""
    return np.dtype(np.uint64) if dtype.scalar.is_ptr() else _STORAGE[dtype.scalar.name.removeprefix("u")]


def combine_function(region_builder: Any) -> Any:
    """Triton hands a reduction's function over only inside the closure that would build its region."""
    return region_builder.__closure__[region_builder.__code__.co_freevars.index("combine_fn")].cell_contents


def line_of_def(function: JITFunction) -> int:
    """`src` starts there, after the decorators."""
    decorators = next(number for number, line in enumerate(function.raw_src) if line.lstrip().startswith("def "))
    return int(function.starting_line_number + decorators)
