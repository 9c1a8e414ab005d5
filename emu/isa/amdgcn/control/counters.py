"""Which counter each memory instruction adds to, and what each wait allows (CDNA3 manual, 4.4; CDNA5 manual, 5.7).

The counters are "vector", "lds" and "scalar". Scalar loads return in any order.
"""

import re

from emu.isa.amdgcn.parse.assembly import Statement
from emu.targets import Feature, Target

_VECTOR_MEMORY = re.compile(r"(buffer|global|flat|scratch|cluster)_(load|store|atomic|inv|wb)")
_RETURNS = re.compile(r"\b(glc|sc0|th:TH_ATOMIC_\w*RETURN)\b")
_FILLS = re.compile(r"\w+_load_(?!lds|async)|ds_(read|load|b?permute|swizzle|\w+_rtn)")
_NAMED_LIMIT = re.compile(r"(vmcnt|lgkmcnt)\((\d+)\)")
_NUMBER = re.compile(r"(?:null, *)?(0x[0-9a-f]+|0|[1-9]\d*)")
_COUNTERS = {"vmcnt": ("vector",), "loadcnt": ("vector",), "lgkmcnt": ("lds", "scalar")}
_COUNTERS |= {"dscnt": ("lds",), "kmcnt": ("scalar",), "storecnt": ()}


def fills_register(statement: Statement) -> bool:
    """Whether a memory instruction's first operand is its result."""
    if statement.mnemonic.startswith("ds_") or "_atomic_" not in statement.mnemonic:
        return bool(_FILLS.match(statement.mnemonic)) and "lds" not in statement.operands.split()
    return bool(_RETURNS.search(statement.operands))


def counters_of(statement: Statement, target: Target) -> tuple[str, ...]:
    mnemonic = statement.mnemonic
    if mnemonic.startswith(("ds_", "s_load_")):
        return ("lds",) if mnemonic[0] == "d" else ("scalar",)
    if not _VECTOR_MEMORY.match(mnemonic):
        return ()
    # After gfx9, what returns nothing has another counter.
    is_counted = target.has(Feature.GFX9) or fills_register(statement) or mnemonic == "global_inv"
    return ("vector",) * is_counted + ("lds",) * mnemonic.startswith("flat_")


def limits_of(statement: Statement, target: Target) -> dict[str, int]:
    """How many operations on each counter may still be outstanding after a wait. Empty for other instructions."""
    mnemonic, number = statement.mnemonic, _NUMBER.fullmatch(statement.operands)
    if mnemonic == "s_wait_idle" or (mnemonic == "s_waitcnt" and target.has(Feature.GFX12)):
        return {"vector": 0, "lds": 0, "scalar": 0}
    given = [(name, int(limit)) for name, limit in _NAMED_LIMIT.findall(statement.operands)] * (mnemonic == "s_waitcnt")
    if mnemonic.startswith("s_wait") and number:
        # Of two counters, the first has the upper byte.
        names = [name for name in mnemonic.split("_") if name in _COUNTERS]
        given = [(name, int(number[1], 0) >> 8 * place & 63) for place, name in enumerate(reversed(names))]
    return {counter: limit for name, limit in given for counter in _COUNTERS[name]}
