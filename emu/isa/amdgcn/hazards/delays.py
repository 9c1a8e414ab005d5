"""The statements that exist only to keep others apart, for the tests that take them away."""

from emu.isa.interface import Statement


def shortened(statement: Statement) -> str | None:
    """The text of the next shorter delay, which may be empty. None for any other statement."""
    if statement.mnemonic == "s_nop" and (extra := int(statement.operands, 0)):
        return f"s_nop {extra - 1}"
    return "" if statement.mnemonic in ("s_nop", "v_nop", "s_waitcnt_depctr", "s_wait_alu") else None
