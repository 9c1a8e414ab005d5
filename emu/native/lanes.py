"""Operations on lanes that NumPy lacks. Each works on arrays and on traced values alike."""

import ctypes
import ctypes.util
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from emu.errors import UnsupportedError
from emu.native.function import Variable
from emu.native.mask import Mask, packed
from emu.native.value import Value

# A NumPy array or scalar, or a traced `Value`. They share operators but no nominal type.
Lanes: TypeAlias = Any

_UNSIGNED, _SIGNED = ({size: np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8)} for kind in "ui")


def require_subnormals() -> None:
    """Float arithmetic on lanes needs the host's default float mode, and that is left alone."""
    if sys.float_info.min / 2 == 0:
        raise UnsupportedError(
            "this process flushes subnormal floats (torch.set_flush_denormal, or a library built with -ffast-math), "
            "which would change the emulator's results"
        )


def bits(value: Lanes) -> Lanes:
    """The same bits as unsigned integers."""
    return value.view(_UNSIGNED[value.dtype.itemsize])


def signed(value: Lanes) -> Lanes:
    """The same bits as signed integers."""
    return value.view(_SIGNED[value.dtype.itemsize])


def width(value: Lanes) -> int:
    return int(8 * value.dtype.itemsize)


def power_of_two(exponent: Lanes, dtype: Any) -> Lanes:
    """2^exponent, which must be a normal number of `dtype`."""
    info = np.finfo(dtype)
    return ((exponent + (info.maxexp - 1)).astype(f"i{info.bits // 8}") << info.nmant).view(dtype)


def broadcast(value: Lanes, count: int) -> Lanes:
    if isinstance(value, Value):
        return value.broadcast(count)
    return np.asarray(value).repeat(count) if np.isscalar(value) else np.broadcast_to(value, count)


def rarely(condition: Lanes, usual: Lanes, compute: Callable[[], Lanes]) -> Lanes:
    """`np.where(condition, compute(), usual)`, without the cost of `compute` when no lane needs it."""
    function = getattr(condition, "function", None)
    if function is None:
        return np.where(condition, compute(), usual) if np.count_nonzero(condition) else usual
    result = Variable(function, usual)
    with function.rarely(np.any(condition)):
        result.set(np.where(condition, compute(), usual))
    return result.get()


def map_items(compute: Callable[..., Lanes], *columns: Sequence[Lanes]) -> list[Lanes]:
    """`list(map(compute, *columns))`, traced as a loop: many copies of a long computation are slow to compile."""
    count = len(columns[0])
    if count == 1 or not isinstance(columns[0][0], Value):
        return list(map(compute, *columns))
    function, lanes = columns[0][0].function, len(columns[0][0])
    sources = [(function.spill(*column), column[0].dtype) for column in columns]
    with function.counting(count) as index:
        result = compute(*(function.load(at + index * (lanes * dtype.itemsize), dtype, lanes) for at, dtype in sources))
        size = lanes * result.dtype.itemsize
        results = function.stack(count * size)
        function.store(results + index * size, result)
    return [function.load(results + position * size, result.dtype, lanes) for position in range(count)]


def pack_mask(flags: Lanes) -> Lanes:
    """One bit per lane, as an unsigned integer of as many bits as there are lanes."""
    if isinstance(flags, Value):
        return packed(flags)
    return np.packbits(flags, bitorder="little").view(f"u{len(flags) // 8}")[0]


def unpack_mask(mask: Lanes) -> Lanes:
    if isinstance(mask, Value):
        return Mask(mask)
    return np.unpackbits(np.frombuffer(mask.tobytes(), np.uint8), bitorder="little").view(bool)


def leading_zeros(value: Lanes) -> Lanes:
    """Of unsigned integers; the width for zero."""
    if isinstance(value, Value):
        return value.intrinsic("ctlz", "i1 false")
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | (value >> shift)
    return np.bitwise_count(~value).astype(value.dtype)


def trailing_zeros(value: Lanes) -> Lanes:
    """Of unsigned integers; the width for zero."""
    if isinstance(value, Value):
        return value.intrinsic("cttz", "i1 false")
    return np.bitwise_count(~value & (value - 1)).astype(value.dtype)


def reverse_bits(value: Lanes) -> Lanes:
    if isinstance(value, Value):
        return value.intrinsic("bitreverse")
    result = np.zeros_like(value)
    for position in range(width(value)):
        result = (result << 1) | ((value >> position) & 1)
    return result


def take(table: Lanes, index: Lanes) -> Lanes:
    """`table[index % len(table)]` for a uint32 table of 32 or 64 entries and uint32 indices."""
    if not isinstance(index, Value):
        return table[index % len(table)]
    function, table, step = index.function, index.function.lift(table), index.function.host_lanes
    if "avx2" in function.cpu_features and len(index) % step == 0:
        return concatenate([_permute(table, index[start : start + step]) for start in range(0, len(index), step)])
    result = function.stack(4 * len(index))
    entries, offsets = function.spill(table), function.spill((index & (len(table) - 1)) * 4)
    with function.counting(len(index)) as lane:
        entry = function.load(entries + function.load(offsets + 4 * lane, np.uint32), np.uint32)
        function.store(result + 4 * lane, entry)
    return function.load(result, np.uint32, len(index))


def _permute(table: Lanes, index: Lanes) -> Lanes:
    """For one register of indices."""
    call, half = index.function.call_named, len(table) // 2
    if len(table) == 32 and len(index) == 16:
        return call("llvm.x86.avx512.vpermi2var.d.512", [table[:16], index, table[16:]], np.uint32, 16)
    if len(table) == 8:
        return call("llvm.x86.avx2.permd", [table, index], np.uint32, 8)
    is_upper = signed(index << (32 - half.bit_length())) < 0
    return np.where(is_upper, _permute(table[half:], index), _permute(table[:half], index))


def concatenate(pieces: Sequence[Value]) -> Lanes:
    """Of traced vectors of one length, whose number is a power of two."""
    if len(pieces) == 1:
        return pieces[0]
    low, high = concatenate(pieces[: len(pieces) // 2]), concatenate(pieces[len(pieces) // 2 :])
    return low.shuffle(np.arange(2 * len(low)), high)


def pick_bytes(word: Lanes, numbers: Lanes) -> Lanes:
    """Each byte of the uint32 `numbers` names a byte of `word` by its low two bits."""
    function = getattr(word, "function", None) or getattr(numbers, "function", None)
    if function is None or "avx2" not in function.cpu_features:
        return sum(((word >> ((numbers >> shift) & 3) * 8) & 255) << shift for shift in (0, 8, 16, 24))
    step = 16 if "avx512bw" in function.cpu_features else 8
    name = "llvm.x86.avx512.pshuf.b.512" if step == 16 else "llvm.x86.avx2.pshuf.b"
    # The host numbers the bytes of four words together.
    places = (numbers & 0x03030303) | (np.arange(len(word), dtype=np.uint32) % 4 * 0x04040404)
    pairs = [
        [function.lift(side)[first : first + step] for side in (word, places)] for first in range(0, len(word), step)
    ]
    pieces = [function.call_named(name, [side.view(np.uint8) for side in pair], np.uint8, 4 * step) for pair in pairs]
    return concatenate(pieces).view(np.uint32)


def narrow_to_odd(value: Lanes) -> Lanes:
    """float64 to float32, rounded to odd, so that one more rounding to a narrower format is still correct."""
    nearest = value.astype(np.float32)
    return _make_odd(nearest, value - nearest.astype(np.float64))


def sum_to_odd(left: Lanes, right: Lanes) -> Lanes:
    """The sum, rounded to odd."""
    total = left + right
    right_part = total - left
    return _make_odd(total, (left - (total - right_part)) + (right - right_part))


def _make_odd(nearest: Lanes, error: Lanes) -> Lanes:
    inexact = (error < 0) | (error > 0)
    overshot = inexact & ((error < 0) != (signed(nearest) < 0))
    code = bits(nearest)
    return ((code - overshot.astype(code.dtype)) | inexact.astype(code.dtype)).view(nearest.dtype)


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """a * b + c with one rounding."""
    if a.dtype == np.float16:
        a, b, c = (operand.astype(np.float32) for operand in (a, b, c))
        return sum_to_odd(a * b, c).astype(np.float16)
    if isinstance(a, Value):
        return a.intrinsic("fma", b, c)
    if a.dtype == np.float32:
        return sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
    return np.asarray(_libm_fma()(a, b, c), np.float64)


def add_exact_product(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total + a * b, where the product needs no rounding. It then makes no difference whether the host fuses them."""
    return a.intrinsic("fma", b, total) if isinstance(a, Value) else total + a * b


def floor_to_int(value: Lanes) -> Lanes:
    """float32 to int32, for values that fit."""
    if isinstance(value, Value) and len(value) == 16 and "avx512f" in value.function.cpu_features:
        round_down = "i32 9"
        arguments: list[Any] = [value, value.function.constant(np.zeros(16, np.int32)), "i16 -1", round_down]
        return value.function.call_named("llvm.x86.avx512.mask.cvtps2dq.512", arguments, np.int32, 16)
    return np.floor(value).astype(np.int32)


@cache
def _libm_fma() -> np.ufunc:
    function = ctypes.CDLL(ctypes.util.find_library("m")).fma
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_double] * 3
    return np.frompyfunc(function, 3, 1)
