"""The numbers that cuRAND or rocRAND gives the threads of torch's kernels, in the order of the elements that they fill.

ATen/native/cuda/DistributionTemplates.h deals them out. Each thread has a stream, and each call gives it four words.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.native import philox
from emu.runtime.active import active_options
from emu.runtime.torch.operators.hardware import is_nvidia
from emu.runtime.torch.randomness import WORDS_PER_CALL, DeviceGenerator

Array = NDArray[Any]
_BLOCK_THREADS = 256


class Source(NamedTuple):
    numbers_per_call: int
    convert: Callable[[Array, int], Array]  # makes so many rows of numbers from four rows of words


def _shares(integers: Array, bits: int, dtype: type[np.floating[Any]], whole: float = 1.0) -> Array:
    """In (0, whole]. The libraries differ in how they keep clear of zero."""
    step = dtype(whole / 2**bits)
    shares = integers.astype(dtype)
    shares *= step
    shares += step / 2 if is_nvidia() else step
    return shares


def _mixed_to_53_bits(words: Array) -> Array:
    return words[0::2] ^ (words[1::2].astype(np.uint64) << 21)


def _uniform_doubles(words: Array, rows: int) -> Array:
    integers = _mixed_to_53_bits(words) if is_nvidia() else words[0::2] | ((words[1::2] >> 11).astype(np.uint64) << 32)
    return _shares(integers[:rows], 53, np.float64)


def _box_muller(integers: Array, rows: int, bits: int, dtype: type[np.floating[Any]]) -> Array:
    numbers = np.empty((rows, integers.shape[1]), dtype)
    for row in range(0, rows, 2):
        radius = np.sqrt(-2 * np.log(_shares(integers[row], bits, dtype)))
        angle = _shares(integers[row + 1], bits, dtype, 2 * math.pi)
        np.multiply(np.sin(angle), radius, out=numbers[row])
        if row + 1 < rows:
            np.multiply(np.cos(angle), radius, out=numbers[row + 1])
    return numbers


WORDS = Source(4, lambda words, rows: words[:rows])
LONG_WORDS = Source(2, lambda words, rows: ((words[0::2].astype(np.uint64) << 32) | words[1::2])[:rows])
UNIFORM = Source(4, lambda words, rows: _shares(words[:rows], 32, np.float32))
UNIFORM_DOUBLES = Source(2, _uniform_doubles)
NORMAL = Source(4, lambda words, rows: _box_muller(words, rows, 32, np.float32))
NORMAL_DOUBLES = Source(2, lambda words, rows: _box_muller(_mixed_to_53_bits(words), rows, 53, np.float64))


def draw(generator: DeviceGenerator, source: Source, count: int) -> Iterator[Array]:
    """Gives `count` numbers in pieces. Those of a large tensor depend on how many threads the GPU holds at once."""
    target = active_options().target
    threads = min(count, target.compute_units * (target.threads_per_unit // _BLOCK_THREADS) * _BLOCK_THREADS)
    starts = range(0, count, threads * source.numbers_per_call)
    seed, position = generator.reserve(len(starts) * WORDS_PER_CALL)
    for call, start in enumerate(starts):
        left = count - start
        rows = min(-(-left // threads), source.numbers_per_call)
        yield source.convert(philox.words_at(seed, position + call, min(threads, left)), rows).reshape(-1)[:left]
