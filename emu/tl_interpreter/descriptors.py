"""Tensor descriptors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emu.fp_formats import decode, encode
from emu.fp_formats.arrays import Array
from emu.isa.interface import InstructionFault
from emu.targets import Feature
from emu.tl_interpreter.accesses import Accesses
from emu.tl_interpreter.adapter import TensorHandle, ir, storage_of, tl
from emu.tl_interpreter.numbers import converted

_TMA_ALIGNMENT = 16
# The operation on floats, on signed integers and on unsigned ones.
_REDUCTIONS = {"ADD": "fadd add add", "MIN": "minnumf minsi minui", "MAX": "maxnumf maxsi maxui"}
_REDUCTIONS |= {"AND": "and and and", "OR": "or or or", "XOR": "xor xor xor"}


@dataclass
class Descriptor:
    base: TensorHandle
    shape: list[int]
    strides: list[int]
    block_shape: list[int]
    is_signed: bool
    pads_with_nan: bool
    rounds_to_tf32: bool = False

    def span(self, axis: int, start: TensorHandle) -> Array:
        return start.data.astype(np.int64) + np.arange(self.block_shape[axis])


class Descriptors(Accesses):
    def create_make_tensor_descriptor(
        self, base: TensorHandle, shape: Any, strides: Any, block_shape: Any, is_signed: bool, padding: Any
    ) -> Descriptor:
        shape, strides = ([part.data.item() for part in parts] for parts in (shape, strides))
        size = storage_of(base.get_element_ty()).itemsize
        self._require_aligned("base and strides", base.data, *(stride * size for stride in strides[:-1]))
        return Descriptor(base, shape, strides, list(block_shape), is_signed, padding == ir.PADDING_OPTION.PAD_NAN)

    def _require_aligned(self, what: str, *sizes: int | Array) -> None:
        if self.program.target.has(Feature.NVIDIA) and any(np.any(size % _TMA_ALIGNMENT) for size in sizes):
            raise InstructionFault(f"a tensor descriptor's {what} must be multiples of {_TMA_ALIGNMENT} bytes")

    def _elements(self, descriptor: Descriptor, indices: list[Array]) -> tuple[TensorHandle, TensorHandle]:
        """Pointers, and which of them are inside the tensor."""
        size = storage_of(descriptor.base.get_element_ty()).itemsize
        self._require_aligned("offsets in its last dimension", int(indices[-1][0]) * size)
        offsets: Any = 0
        inside: Any = True
        for index, extent, stride in zip(np.ix_(*indices), descriptor.shape, descriptor.strides, strict=True):
            offsets, inside = offsets + index * (stride * size), inside & (index >= 0) & (index < extent)
        pointers = descriptor.base.data + offsets.astype(np.uint64)
        return TensorHandle(pointers, descriptor.base.dtype), TensorHandle(inside, tl.int1)

    def block_of(self, descriptor: Descriptor, corner: list[TensorHandle]) -> tuple[TensorHandle, TensorHandle]:
        return self._elements(descriptor, [descriptor.span(*start) for start in enumerate(corner)])

    def rows_of(self, descriptor: Descriptor, rows: TensorHandle, column: TensorHandle) -> tuple[Any, Any]:
        return self._elements(descriptor, [rows.data.astype(np.int64), descriptor.span(1, column)])

    def _load(self, descriptor: Descriptor, pointers: TensorHandle, inside: TensorHandle) -> TensorHandle:
        dtype = pointers.get_element_ty()
        padding = converted(np.array([np.nan]), dtype, self.program.target) if descriptor.pads_with_nan else None
        loaded = self.create_masked_load(pointers, inside, padding)
        if descriptor.rounds_to_tf32 and dtype.is_fp32():
            return TensorHandle(decode(encode(loaded.data, "tf32"), "tf32"), dtype)
        return loaded

    def create_descriptor_load(self, descriptor: Descriptor, corner: Any, *hints: Any) -> TensorHandle:
        return self._load(descriptor, *self.block_of(descriptor, corner))

    def create_descriptor_gather(self, descriptor: Descriptor, rows: Any, column: Any, result: Any) -> TensorHandle:
        return self._load(descriptor, *self.rows_of(descriptor, rows, column))

    def create_descriptor_store(self, descriptor: Descriptor, value: TensorHandle, corner: Any) -> None:
        pointers, inside = self.block_of(descriptor, corner)
        self.create_masked_store(pointers, value, inside)

    def create_descriptor_scatter(self, descriptor: Descriptor, value: TensorHandle, rows: Any, column: Any) -> None:
        pointers, inside = self.rows_of(descriptor, rows, column)
        self.create_masked_store(pointers, value, inside)

    def create_descriptor_reduce(self, kind: Any, descriptor: Descriptor, value: TensorHandle, corner: Any) -> None:
        name = _REDUCTIONS[kind.name].split()[0 if value.dtype.is_floating() else 1 if descriptor.is_signed else 2]
        self.update(*self.block_of(descriptor, corner), self._combination(name), value)
