"""A launch with all that is needed to run it again."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emu.compiler.signature import flat_arguments
from emu.fp_formats import get_format
from emu.fp_formats.arrays import Array

# The bytes of each storage, by its device address.
Memory = dict[int, Array]


def dtype_named(name: str) -> np.dtype[Any]:
    """By its name in a Triton signature. Floats that are not emulated count as integers."""
    if name[0] in "iu":
        return np.dtype(f"{'u' if name[1:] == '1' else name[0]}{max(int(name[1:]) // 8, 1)}")
    return np.dtype({"fp64": np.float64, "fp8e4b15": np.uint8}.get(name) or get_format(name).dtype)


@dataclass(frozen=True)
class View:
    """A tensor's place in a storage."""

    name: str
    type: str
    storage: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, as is the offset

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.type)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iu"

    def of(self, memory: Memory) -> Array:
        """An axis that only repeats its elements is given once."""
        shape = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return np.ndarray(shape, self.dtype, memory[self.storage], self.offset, self.strides)


@dataclass(frozen=True)
class Descriptor:
    base: View
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_shape: tuple[int, ...]
    padding: str
    round_f32_to_tf32: bool | None  # None in releases of Triton without it


@dataclass(frozen=True)
class Source:
    """Where a kernel function is written."""

    path: str
    module: str
    qualname: str
    line: int
    is_gluon: bool
    digest: str  # of its text, and that of the user's functions and constants that it names


@dataclass(frozen=True)
class Origin:
    kind: str  # "gpu" or "emulator"
    target: str
    device: str
    engine: str = ""
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.device} ({self.target})" if self.kind == "gpu" else f"the emulator ({self.target}:{self.engine})"


@dataclass(eq=False)
class Kernel:
    name: str
    origin: Origin
    signature: dict[str, Any]
    constants: dict[tuple[int, ...], Any]
    attributes: dict[tuple[int, ...], Any]
    options: dict[str, Any]  # what the user chose
    source: Source | None
    assembly: str = ""  # AMDGCN, or PTX
    metadata: dict[str, Any] = field(default_factory=dict)  # what launching the assembly needs
    function: Any = None  # the JITFunction, while it is at hand
    launchers: dict[Any, Any] = field(default_factory=dict)  # for the sides that have run it


@dataclass(frozen=True, eq=False)
class CapturedLaunch:
    kernel: Kernel
    grid: tuple[int, int, int]
    arguments: tuple[Any, ...]  # numbers, views, descriptors and tuples of them; None for a constant
    reached: tuple[View, ...]  # tensors that pointers among the arguments lead to
    before: Memory
    after: Memory

    @property
    def views(self) -> list[View]:
        values = (value for _, value in flat_arguments(self.kernel.signature, self.arguments))
        bases = (value.base if isinstance(value, Descriptor) else value for value in values)
        return [*(base for base in bases if isinstance(base, View)), *self.reached]
