"""The two high bits of each operand's register number, on gfx1250 (CDNA5 manual, 3.3.2.3).

The hardware keeps this in MODE. Compiled code reaches each instruction with one setting only, so it is worked out
once, by following the branches, and costs nothing at run time.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.isa.amdgcn.parse.assembly import Assembly, index_at
from emu.isa.interface import Statement

LOW_REGISTERS = 256
MODE_HIGH_BITS = 0xFF << 12

_SETS_MODE = re.compile(r"hwreg\((?:HW_REG_(?:WAVE_)?MODE|1)\b.*\), *(-?(?:0x[0-9a-f]+|0|[1-9]\d*))")
_IMMEDIATE = re.compile(r"(0x[0-9a-f]+|0|[1-9]\d*)")
_LEAVES = ("s_set_pc_i64", "s_setpc_b64", "s_add_pc_i64")
_CALLS = ("s_swap_pc_i64", "s_swappc_b64")


class HighBits(NamedTuple):
    destination: int = 0
    first_source: int = 0
    second_source: int = 0
    third_source: int = 0


def _setting(statement: Statement) -> HighBits | None:
    if statement.mnemonic == "s_set_vgpr_msb" and (match := _IMMEDIATE.fullmatch(statement.operands)):
        return HighBits(*(int(match[1], 0) >> low & 3 for low in (6, 0, 2, 4)))
    # Whichever field of MODE it names, it also sets the high bits. LLVM relies on that; the manual omits it.
    if statement.mnemonic == "s_setreg_imm32_b32" and (match := _SETS_MODE.fullmatch(statement.operands)):
        return HighBits(*(int(match[1], 0) >> low & 3 for low in (12, 14, 16, 18)))
    return None


def _successors(assembly: Assembly, index: int) -> Iterator[int]:
    statement = assembly.statements[index]
    if statement.mnemonic.startswith(("s_branch", "s_cbranch")) and statement.operands in assembly.symbols:
        yield index_at(assembly.symbols[statement.operands])
    if statement.mnemonic not in ("s_branch", "s_endpgm", *_LEAVES):
        yield index + 1


def find_high_bits(assembly: Assembly) -> list[HighBits | None]:
    """For each statement; None where paths disagree. Empty if the kernel stays below v256."""
    settings = [_setting(statement) for statement in assembly.statements]
    if not any(any(setting or ()) for setting in settings):
        return []
    found: dict[int, HighBits | None] = {}
    # What no branch reaches is entered from outside, or by a computed jump, with high bits of zero.
    for entry in range(len(settings)):
        pending: list[tuple[int, HighBits | None]] = [] if entry in found else [(entry, HighBits())]
        while pending:
            index, high_bits = pending.pop()
            if index >= len(settings) or (index in found and found[index] in (high_bits, None)):
                continue
            is_stray = assembly.statements[index].mnemonic in _LEAVES + _CALLS and high_bits != HighBits()
            if is_stray:
                return [None] * len(settings)
            found[index] = None if index in found else high_bits
            pending += [(successor, settings[index] or found[index]) for successor in _successors(assembly, index)]
    return [found[index] for index in range(len(settings))]
