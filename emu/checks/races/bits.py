"""Integers as sets of small numbers, such as the lanes of a wave. Compiled by numba."""

from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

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


def _lowest_bit(bits):  # type: ignore[no-untyped-def]  # numba wants the signature of the lambda below
    return trailing_zeros(bits)


overload(lowest_bit, jit_options={"_nrt": False, "no_cfunc_wrapper": True})(lambda bits: _lowest_bit)
