"""Which counter each memory instruction adds to, and what each wait allows (CDNA3 manual, 4.4; CDNA5 manual, 5.7)."""

import re

from emu.isa.amdgcn.reader import Reader
from emu.isa.interface import Statement, WaitCounter
from emu.targets import Feature, Target

VECTOR, LDS, SCALAR = WaitCounter("vector"), WaitCounter("lds"), WaitCounter("scalar", is_in_order=False)

_VECTOR_MEMORY = re.compile(r"(buffer|global|flat|scratch|cluster)_(load|store|atomic|inv|wb)")
_NAMED_LIMIT = re.compile(r"(vmcnt|lgkmcnt)\((\d+)\)")
_NUMBER = re.compile(r"(?:null, *)?(0x[0-9a-f]+|0|[1-9]\d*)")
_COUNTERS: dict[str, tuple[WaitCounter, ...]] = {
    "vmcnt": (VECTOR,),
    "loadcnt": (VECTOR,),
    "lgkmcnt": (LDS, SCALAR),
    "dscnt": (LDS,),
    "kmcnt": (SCALAR,),
    "storecnt": (),
}


def counters_of(read: Reader) -> tuple[WaitCounter, ...]:
    """Of a statement that has been read to its end."""
    mnemonic = read.statement.mnemonic
    if mnemonic.startswith("ds_"):
        return (LDS,)
    if mnemonic.startswith("s_load_"):
        return (SCALAR,)
    if not _VECTOR_MEMORY.match(mnemonic):
        return ()
    # After gfx9, what returns nothing has another counter.
    returns = any(registers.is_written for registers in read.registers)
    counters = (VECTOR,) if read.target.has(Feature.GFX9) or returns or mnemonic == "global_inv" else ()
    return (*counters, LDS) if mnemonic.startswith("flat_") else counters


def limits_of(statement: Statement, target: Target) -> dict[WaitCounter, int]:
    """How many operations on each counter may still be outstanding afterwards. Empty if it does not wait."""
    mnemonic, number = statement.mnemonic, _NUMBER.fullmatch(statement.operands)
    # A function that is called starts by waiting for everything.
    if mnemonic.startswith(("s_wait_idle", "s_swap")) or (mnemonic == "s_waitcnt" and target.has(Feature.GFX12)):
        return dict.fromkeys((VECTOR, LDS, SCALAR), 0)
    given = []
    if mnemonic.startswith("s_wait") and number:
        # Of two counters, the first has the upper byte.
        names = [name for name in mnemonic.split("_") if name in _COUNTERS]
        given = [(name, (int(number[1], 0) >> (8 * place)) & 63) for place, name in enumerate(reversed(names))]
    elif mnemonic == "s_waitcnt":
        given = [(name, int(limit)) for name, limit in _NAMED_LIMIT.findall(statement.operands)]
    return {counter: limit for name, limit in given for counter in _COUNTERS[name]}
