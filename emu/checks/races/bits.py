"""Integers as sets of small numbers, such as the lanes of a wave. Compiled by numba."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from emu.checks.races.compiling import compiled


@compiled
def has_bit(bits: int, number: int) -> bool:
    return ((bits >> number) & 1) != 0


@compiled
def has_several_bits(bits: int) -> bool:
    return (bits & (bits - 1)) != 0


def lowest_bit(bits: int) -> int:
    """The number of the lowest that is set."""
    return int(bits & -bits).bit_length() - 1


@type_callable(lowest_bit)
def _type_of_lowest_bit(context: Any) -> Any:
    return lambda bits: types.int64


@lower_builtin(lowest_bit, types.int64)
def _compile_lowest_bit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.false_bit)
