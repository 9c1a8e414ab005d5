"""How data flows through one instruction, from the halves that it reads to those that it writes."""

import re
from typing import NamedTuple

from emu.isa.amdgcn.unset.halves import Numbering
from emu.isa.interface import Instruction, Registers, Statement

_ON_PAIRS = re.compile(r"v_pk_(add|mul|fma)_f32")
_WIDE_MULTIPLY_ADD = re.compile(r"v_mad_(co_|nc_)?[iu]64_[iu]32")


class Flow(NamedTuple):
    sources: int
    results: int


def finer_flows(statement: Statement, instruction: Instruction, numbering: Numbering) -> list[Flow] | None:
    """For instructions that the compiler gives a pair of registers, of which it has set only the one that matters.

    They replace all that they write. In any other instruction, each result may depend on everything that is read.
    """
    name = instruction.declaration.name
    if _WIDE_MULTIPLY_ADD.fullmatch(name):
        *factors, addend = (item for item in instruction.reads if item.is_named)
        low = Flow(numbering.halves(factors) | numbering.word(addend, 0), numbering.word(instruction.writes[0], 0))
        return [low, Flow(numbering.halves(instruction.reads), numbering.halves(instruction.writes) & ~low.results)]
    if name != "v_pk_mov_b32" and not _ON_PAIRS.fullmatch(name):
        return None
    result, *sources = (item for item in instruction.registers if item.is_named)
    if len(sources) != (3 if "fma" in name else 2):
        return None
    low_words = _picked(sources, statement, "op_sel", 0, numbering)
    if name == "v_pk_mov_b32":
        return [Flow(word, numbering.word(result, side)) for side, word in enumerate(low_words)]
    flows = []
    for side, words in enumerate((low_words, _picked(sources, statement, "op_sel_hi", 1, numbering))):
        # On some targets a scalar operand gives its first word, whichever is picked.
        used = {*words, *(numbering.word(source, 0) for source in sources if not source.is_per_lane)}
        flows.append(Flow(sum(used), numbering.word(result, side)))
    return flows


def _picked(
    sources: list[Registers], statement: Statement, modifier: str, default: int, numbering: Numbering
) -> list[int]:
    match = re.search(rf"\b{modifier}:(\S+)", statement.operands.replace(", ", ","))
    picks = [int(pick, 0) & 1 for pick in match[1].strip("[]").split(",")] if match else []
    picks += [default] * len(sources)
    return [numbering.word(source, pick) for source, pick in zip(sources, picks, strict=False)]
