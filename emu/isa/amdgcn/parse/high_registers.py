"""Which bank of 256 registers each operand is in, on gfx1250 (CDNA5 manual, 3.3.2.3).

The hardware keeps this in MODE. Compiled code reaches each instruction with one setting only, so it is worked out
once, by following the branches, and costs nothing at run time.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, INSTRUCTION_BYTES, Assembly, Statement

LOW_REGISTERS = 256
MODE_BANK_BITS = 0xFF << 12

_SETS_MODE = re.compile(r"hwreg\((?:HW_REG_(?:WAVE_)?MODE|1)\b.*\), *(-?(?:0x[0-9a-f]+|0|[1-9]\d*))")
_IMMEDIATE = re.compile(r"(0x[0-9a-f]+|0|[1-9]\d*)")
_LEAVES = ("s_set_pc_i64", "s_setpc_b64", "s_add_pc_i64")
_CALLS = ("s_swap_pc_i64", "s_swappc_b64")


class Banks(NamedTuple):
    destination: int = 0
    first_source: int = 0
    second_source: int = 0
    third_source: int = 0


def _setting(statement: Statement) -> Banks | None:
    if statement.mnemonic == "s_set_vgpr_msb" and (match := _IMMEDIATE.fullmatch(statement.operands)):
        return Banks(*(int(match[1], 0) >> low & 3 for low in (6, 0, 2, 4)))
    # Whichever field of MODE it names, it also sets the banks. LLVM relies on that; the manual omits it.
    if statement.mnemonic == "s_setreg_imm32_b32" and (match := _SETS_MODE.fullmatch(statement.operands)):
        return Banks(*(int(match[1], 0) >> low & 3 for low in (12, 14, 16, 18)))
    return None


def successors(assembly: Assembly, index: int) -> Iterator[int]:
    statement = assembly.statements[index]
    if statement.mnemonic.startswith(("s_branch", "s_cbranch")) and statement.operands in assembly.symbols:
        yield (assembly.symbols[statement.operands] - CODE_ADDRESS) // INSTRUCTION_BYTES
    if statement.mnemonic not in ("s_branch", "s_endpgm", *_LEAVES):
        yield index + 1


def find_banks(assembly: Assembly) -> list[Banks | None]:
    """For each statement; None where paths disagree. Empty if the program stays below v256."""
    settings = [_setting(statement) for statement in assembly.statements]
    if not any(any(setting or ()) for setting in settings):
        return []
    found: dict[int, Banks | None] = {}
    # What no branch reaches is entered from outside, or by a computed jump, in the lowest banks.
    for entry in range(len(settings)):
        pending: list[tuple[int, Banks | None]] = [] if entry in found else [(entry, Banks())]
        while pending:
            index, banks = pending.pop()
            if index >= len(settings) or (index in found and found[index] in (banks, None)):
                continue
            is_stray = assembly.statements[index].mnemonic in _LEAVES + _CALLS and banks != Banks()
            if is_stray:
                return [None] * len(settings)
            found[index] = None if index in found else banks
            pending += [(successor, settings[index] or found[index]) for successor in successors(assembly, index)]
    return [found[index] for index in range(len(settings))]
