"""Traced flags that are kept as the bits of one integer, and become a vector only where one is needed.

Without AVX-512 a host has no registers for flags, and LLVM would take such an integer apart bit by bit.
"""

from typing import Any

import numpy as np

from emu.native.value import Value

_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


def packed(flags: Value) -> Any:
    if isinstance(flags, Mask):
        return flags.bits
    return flags.function.emit(f"bitcast {flags} to i{len(flags)}", f"u{len(flags) // 8}", None)


class Mask(Value):
    def __init__(self, bits: Any) -> None:
        self.bits, self.function, self.dtype, self.lanes = bits, bits.function, np.dtype(bool), 8 * bits.dtype.itemsize

    @property
    def name(self) -> str:  # type: ignore[override]
        """Emits the vector anew, so that it is in the block that uses it."""
        if "avx512f" in self.function.cpu_features:
            return self.derive(f"bitcast {self.bits} to {self.type}").name
        words = self.bits.broadcast(1).view(np.uint32) if len(self) > 32 else self.bits.astype(np.uint32).broadcast(1)
        word, place = np.divmod(np.arange(len(self), dtype=np.uint32), 32)
        return str(((words[word] << (31 - place)).view(np.int32) < 0).name)

    @property
    def known(self) -> None:
        return None

    @property
    def is_all_true(self) -> bool:
        return False

    def view(self, dtype: Any) -> Value:
        return self if np.dtype(dtype).kind == "b" else super().view(dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.bits != 0 if function is np.any else super().__array_function__(function, types, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc not in _LOGIC or any(np.result_type(getattr(item, "dtype", item)).kind != "b" for item in inputs):
            return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)
        return Mask(ufunc(*(self._bits_of(self.function.lift(item)) for item in inputs)))

    def _bits_of(self, flags: Value) -> Any:
        return packed(flags) if flags.lanes else -flags.astype(self.bits.dtype)
