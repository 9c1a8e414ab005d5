"""Philox4x32-10, the cipher of Salmon, Moraes, Dror and Shaw behind a GPU's random numbers."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from emu.native.compiler import host_compiler
from emu.native.function import Function
from emu.native.lanes import Lanes

_LANES = 32


def _halves(value: Lanes) -> list[Lanes]:
    return [value.astype(np.uint32), (value >> 32).astype(np.uint32)]


def encrypt(seed: Lanes, position: Lanes, stream: Lanes) -> Sequence[Lanes]:
    """The four uint32 words at a position of a stream. The arguments are uint64."""
    low_key, high_key = _halves(seed)
    words = _halves(position) + _halves(stream)
    for _ in range(10):
        first_low, first_high = _halves(words[0].astype(np.uint64) * 0xD2511F53)
        second_low, second_high = _halves(words[2].astype(np.uint64) * 0xCD9E8D57)
        words = [second_high ^ words[1] ^ low_key, second_low, first_high ^ words[3] ^ high_key, first_low]
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return words


def _trace(function: Function) -> None:
    output, length, seed, position = function.parameters
    with function.counting(length // _LANES) as step:
        first = step * _LANES
        words = encrypt(seed, position.broadcast(_LANES), first + np.arange(_LANES, dtype=np.uint64))
        for row, word in enumerate(words):
            function.store(output + (length * row + first) * 4, word)
    function.finish(0)


@cache
def _compiled() -> Callable[..., int]:
    return host_compiler().callable("philox", 4, _trace)


def words_at(seed: int, position: int, streams: int) -> NDArray[np.uint32]:
    """Four rows of words, with a column for each of the first streams."""
    length = -(-streams // _LANES) * _LANES
    words = np.empty((4, length), np.uint32)
    _compiled()(words.ctypes.data, length, seed, position)
    return words[:, :streams]
