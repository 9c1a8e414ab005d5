"""Loads, stores and atomics, on the same checked memory as the other engine's."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from emu.fp_formats.arrays import Array
from emu.isa.interface import AccessFault, InstructionFault, Kind, Space
from emu.tl_interpreter.adapter import TensorHandle, ir, storage_of, tl
from emu.tl_interpreter.arithmetic import Arithmetic

Combine = Callable[..., TensorHandle]

_COMBINATIONS = {"ADD": "add", "FADD": "fadd", "AND": "and", "OR": "or", "XOR": "xor"}
_COMBINATIONS |= {"MIN": "minsi", "MAX": "maxsi", "UMIN": "minui", "UMAX": "maxui"}


class ElementFault(AccessFault):
    def __init__(self, verb: str, address: int, size: int, index: tuple[int, ...]) -> None:
        super().__init__(verb, Space.GLOBAL, None, address, size)
        self.index = index  # within the tile


def _flat(handle: TensorHandle, shape: tuple[int, ...]) -> Array:
    return (handle.data if handle.data.shape == shape else np.broadcast_to(handle.data, shape)).ravel()


class Accesses(Arithmetic):
    def _locate(self, pointers: TensorHandle, mask: TensorHandle | None, verb: str) -> Iterator[tuple[Any, ...]]:
        """For each tensor that is reached: which elements of the flat tile, a cell at each byte, and their offsets."""
        addresses, dtype, shape = pointers.data.ravel(), storage_of(pointers.get_element_ty()), pointers.data.shape
        pending = np.arange(len(addresses)) if mask is None else np.flatnonzero(_flat(mask, shape))
        while len(pending):
            first = int(addresses[pending[0]])
            region = self.program.memory.find(first)
            if region is None or first + dtype.itemsize > region.end or not (region.extent.writable or verb == "load"):
                raise ElementFault(verb, first, dtype.itemsize, tuple(map(int, np.unravel_index(pending[0], shape))))
            offsets, last = addresses[pending] - np.uint64(region.start), region.extent.size - dtype.itemsize
            inside = offsets <= last
            if verb != "load":
                self.program.before_write(region, addresses[pending[inside]], dtype.itemsize)
            yield pending[inside], np.ndarray(last + 1, dtype, region.bytes, 0, 1), offsets[inside].view(np.int64)
            pending = pending[~inside]

    def create_masked_load(
        self, pointers: TensorHandle, mask: TensorHandle | None, other: TensorHandle | None, *hints: Any
    ) -> TensorHandle:
        self.program.note("tl.load", kind=Kind.LOAD)
        dtype, shape = pointers.get_element_ty(), pointers.data.shape
        loaded = np.zeros(pointers.data.size, storage_of(dtype)) if other is None else _flat(other, shape).copy()
        for places, cells, offsets in self._locate(pointers, mask, "load"):
            loaded[places] = cells[offsets]
        return TensorHandle(loaded.reshape(shape), dtype)

    def create_masked_store(self, pointers: TensorHandle, value: TensorHandle, mask: Any, *hints: Any) -> None:
        self.program.note("tl.store", kind=Kind.STORE)
        for places, cells, offsets in list(self._locate(pointers, mask, "store")):
            cells[offsets] = _flat(value, pointers.data.shape)[places]

    def create_load(self, pointers: TensorHandle, *hints: Any) -> TensorHandle:
        return self.create_masked_load(pointers, None, None)

    def create_store(self, pointers: TensorHandle, value: TensorHandle, *hints: Any) -> None:
        self.create_masked_store(pointers, value, None)

    def update(self, pointers: TensorHandle, mask: Any, combine: Combine, *operands: TensorHandle) -> TensorHandle:
        """Elements with the same address take their turns in order. Returns what each found."""
        self.program.note("tl.atomic", kind=Kind.ATOMIC)
        dtype, shape = operands[0].dtype, pointers.data.shape
        found = np.zeros(pointers.data.size, storage_of(dtype))
        for places, cells, offsets in list(self._locate(pointers, mask, "atomic update")):
            if (pointers.data.ravel()[places] % cells.itemsize).any():
                raise InstructionFault(f"the address of an atomic update is not a multiple of {cells.itemsize}")
            order = np.argsort(offsets, kind="stable")
            turns = np.arange(len(order)) - np.searchsorted(offsets[order], offsets[order])
            for turn in range(turns.max() + 1):
                chosen = order[turns == turn]
                old = found[places[chosen]] = cells[offsets[chosen]].view(found.dtype)
                given = (TensorHandle(_flat(operand, shape)[places[chosen]], dtype) for operand in operands)
                cells[offsets[chosen]] = combine(TensorHandle(old, dtype), *given).data.view(cells.dtype)
        return TensorHandle(found.reshape(shape), dtype)

    def create_atomic_rmw(
        self, kind: Any, pointers: TensorHandle, value: TensorHandle, mask: TensorHandle, *ordering: Any
    ) -> TensorHandle:
        if kind == ir.ATOMIC_OP.XCHG:
            return self.update(pointers, mask, lambda old, new: new, value)
        return self.update(pointers, mask, getattr(self, f"create_{_COMBINATIONS[kind.name]}"), value)

    def create_atomic_cas(
        self, pointers: TensorHandle, expected: TensorHandle, value: TensorHandle, *ordering: Any
    ) -> TensorHandle:
        def swap(old: TensorHandle, wanted: TensorHandle, new: TensorHandle) -> TensorHandle:
            return self.create_select(self.create_icmpEQ(old, wanted), new, old)

        return self.update(pointers, None, swap, expected, value)

    def create_atomic_poll(
        self, pointers: TensorHandle, expected: TensorHandle, timeout: TensorHandle | None, *ordering: Any
    ) -> TensorHandle:
        """There is no clock, so a time limit runs out once every other program has had a turn."""
        matched = self.create_icmpEQ(self.create_load(pointers), expected).data
        while not matched.all():
            self.program.count_iteration(yields=True)
            matched = matched | self.create_icmpEQ(self.create_load(pointers), expected).data
            if timeout is not None:
                break
        return TensorHandle(matched, tl.int1)
