"""Applies a function of lanes to whole arrays, compiled if they are long enough to repay it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emu.native.function import Function
from emu.native.lanes import Lanes

_LANES = 64
_SHORTEST_COMPILED = 4096


def map_lanes(key: str, compute: Callable[..., Lanes], dtype: Any, *arrays: NDArray[Any]) -> NDArray[Any]:
    """`compute(*arrays).astype(dtype)` for arrays of one shape. Equal keys must mean equal functions."""
    inputs = [array.ravel() for array in arrays]
    result = np.empty(arrays[0].size, dtype)
    compiled = result.size // _LANES * _LANES if result.size >= _SHORTEST_COMPILED else 0

    def trace(function: Function) -> None:
        count, out, *addresses = function.parameters
        with function.counting(count) as index:
            values = [
                function.load(address + index * (_LANES * array.itemsize), array.dtype, _LANES)
                for address, array in zip(addresses, inputs, strict=True)
            ]
            function.store(out + index * (_LANES * result.itemsize), compute(*values).astype(dtype))
        function.finish(0)

    with np.errstate(all="ignore"):
        if compiled:
            from emu.native.compiler import host_compiler  # loads LLVM

            signature = [array.dtype.name for array in (result, *inputs)]
            loop = host_compiler().callable(f"{key} {signature}", 2 + len(inputs), trace)
            loop(compiled // _LANES, *(array.ctypes.data for array in (result, *inputs)))
        if compiled < result.size:
            result[compiled:] = compute(*(array[compiled:] for array in inputs))
    return result.reshape(arrays[0].shape)
