"""Waits that the hardware leaves to the code in expert scheduling mode, which Triton sets on gfx1250 since 3.8.

No manual describes the mode, so these rules follow LLVM's SIInsertWaitcnts.cpp.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

from emu.isa.amdgcn.generations import SINCE_GFX12
from emu.isa.amdgcn.hazards.rule import SAFE, Gap, Rule, immediate_of, only_a_wait, waits_for
from emu.isa.amdgcn.hazards.steps import (
    VCC,
    VECTORS,
    Step,
    load_writes,
    memory_reads,
    valu_reads,
    valu_vector_writes,
    valu_writes,
)

# LLVM adds no wait after inline assembly, so nearly every use of it would be reported.
DOUBT_OF_INLINE_ASSEMBLY = "only LLVM's source says that expert scheduling mode needs this wait"

_MOST_IN_FLIGHT = 15  # VALU instructions, by the width of their counter
_LDS_WAITS = ("s_wait_dscnt", "s_wait_loadcnt_dscnt", "s_wait_storecnt_dscnt")
_VMEM_WAITS = ("s_wait_loadcnt", "s_wait_storecnt", "s_wait_asynccnt", "s_wait_xcnt")


def is_entered_by(steps: Iterable[Step]) -> bool:
    setting = re.compile(r"hwreg\(HW_REG_(WAVE_)?SCHED_MODE(, *0, *\d+)?\), *(0x)?2")
    return any(step.name == "s_setreg_imm32_b32" and setting.fullmatch(step.text) for step in steps)


def _until_valu_finishes(gap: Gap, first: Step, step: Step) -> Gap:
    if not step.is_valu:
        return SAFE if waits_for(step, "va_vdst", gap.peers) else gap
    # A scaled matrix instruction is encoded as two.
    peers = gap.peers + (2 if step.name.startswith("v_wmma_scale") else 1)
    return SAFE if peers >= _MOST_IN_FLIGHT else Gap(0, peers)


def _until_valu_has_read(gap: Gap, first: Step, step: Step) -> Gap:
    # A branch on a comparison waits for it. LLVM does not make use of that.
    is_awaited = step.name.startswith("s_cbranch_vcc") and first.writes & VCC
    return SAFE if is_awaited else _until_valu_finishes(gap, first, step)


def _until_sources_are_read(gap: Gap, first: Step, step: Step) -> Gap:
    if step.is_memory:
        return Gap(0, gap.peers + (step.is_lds == first.is_lds))
    has_finished = _memory_limit(first, step) <= gap.peers
    return SAFE if has_finished or waits_for(step, "vm_vsrc", gap.peers) else gap


def _memory_limit(first: Step, step: Step) -> float:
    """How many instructions like the first may be outstanding after this step."""
    if not step.name.startswith(_LDS_WAITS if first.is_lds else _VMEM_WAITS) or (limits := immediate_of(step)) is None:
        return float("inf")
    # Of two counters, that of LDS has the lower byte.
    return limits >> 8 if step.name in _LDS_WAITS and not first.is_lds else limits & 0xFF


_VALU_FINISHED = only_a_wait("s_wait_alu depctr_va_vdst(0)", _until_valu_finishes)

RULES = (
    Rule(
        SINCE_GFX12,
        "a memory instruction reads a VALU result too soon",
        valu_vector_writes,
        memory_reads,
        1,
        _VALU_FINISHED,
    ),
    Rule(
        SINCE_GFX12,
        "a load overwrites a register that a VALU instruction may still use",
        lambda step: (valu_reads(step) | valu_writes(step)) & VECTORS,
        load_writes,
        1,
        replace(_VALU_FINISHED, advance=_until_valu_has_read),
    ),
    Rule(
        SINCE_GFX12,
        "a register is overwritten before a memory instruction has read it",
        memory_reads,
        valu_writes,
        1,
        only_a_wait("s_wait_alu depctr_vm_vsrc(0)", _until_sources_are_read),
    ),
)
