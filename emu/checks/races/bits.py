"""Integers as sets of small numbers, such as the lanes of a wave. Compiled by numba."""

from emu.checks.races.compiling import compiled


@compiled
def has_bit(bits: int, number: int) -> bool:
    return ((bits >> number) & 1) != 0


@compiled
def has_several_bits(bits: int) -> bool:
    return (bits & (bits - 1)) != 0
