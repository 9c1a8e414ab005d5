"""Hazards from RDNA3 on, apart from those that only gfx1250 has. None of them counts s_nop."""

from collections.abc import Mapping, Sequence

from emu.isa.amdgcn.generations import RDNA3, RDNA4, SCALAR_FLOATS, SINCE_GFX11
from emu.isa.amdgcn.hazards.rule import SAFE, VALU_SLOTS, Gap, Measure, Rule, only_a_wait, waits_for
from emu.isa.amdgcn.hazards.steps import (
    SGPRS,
    VCC,
    Step,
    matrix_factors,
    matrix_result,
    permlane_exec,
    transcendental_result,
    valu_reads,
    valu_writes,
)

_PAIRS = [0b1111 << (4 * pair) for pair in range(64)]


def _after_transcendental(gap: Gap, first: Step, step: Step) -> Gap:
    peers = gap.peers + step.is_transcendental
    if peers == 2 or step.is_memory or waits_for(step, "va_vdst"):
        return SAFE
    return Gap(gap.length + step.is_valu, peers)


def note_pairs_read(steps: Mapping[int, Step], successors: Mapping[int, Sequence[int]]) -> None:
    """Fills in `Step.pairs_read`, along every path."""
    for step in steps.values():
        if scalars := valu_reads(step) & (SGPRS | VCC):
            step.pairs_read = sum(pair for pair in _PAIRS if pair & scalars)
    is_growing = True
    while is_growing:
        is_growing = False
        for index, step in steps.items():
            for later in successors[index]:
                if step.pairs_read & ~steps[later].pairs_read:
                    steps[later].pairs_read |= step.pairs_read
                    is_growing |= later <= index


def _until_committed(counter: str, by_scalar_read_of: int = 0) -> Measure:
    """The manual names only the wait. LLVM's AMDGPUWaitSGPRHazards.cpp knows what else makes the hardware wait."""

    def advance(gap: Gap, first: Step, step: Step) -> Gap:
        is_implied = step.is_scalar_memory or step.name.startswith(("buffer_", "tbuffer_"))
        is_read = step.is_salu and step.reads & by_scalar_read_of
        return SAFE if is_implied or is_read or waits_for(step, counter) else gap

    return only_a_wait(f"s_wait_alu depctr_{counter}(0)", advance)


_STALE = "a scalar register that a VALU instruction has read is written, and read again too soon"

RULES = (
    # RDNA3 manual, 7.9; RDNA4 and CDNA5 manuals, 7.12.1.
    Rule(SINCE_GFX11, "a matrix result is read too soon", matrix_result, matrix_factors, 1, VALU_SLOTS),
    # The manuals say so where they describe V_PERMLANE.
    Rule(SINCE_GFX11, "v_permlane comes directly after v_cmpx", valu_writes, permlane_exec, 1, VALU_SLOTS),
    # A fault of RDNA3 that RDNA3.5 mends. Only LLVM's GCNHazardRecognizer.cpp describes it.
    Rule(
        RDNA3 - SCALAR_FLOATS,
        "the result of a transcendental instruction is read too soon",
        transcendental_result,
        valu_reads,
        6,
        Measure("VALU instructions", _after_transcendental, lambda count: "`s_waitcnt_depctr 0xfff`"),
    ),
    # RDNA4 manual, 5.7.
    Rule(
        RDNA4,
        _STALE,
        lambda step: step.writes & step.pairs_read if step.is_salu else 0,
        lambda step: step.reads if step.is_salu or step.is_valu else 0,
        1,
        _until_committed("sa_sdst"),
    ),
    Rule(
        RDNA4,
        _STALE,
        lambda step: valu_writes(step) & step.pairs_read & SGPRS,
        valu_reads,
        1,
        _until_committed("va_sdst", SGPRS),
    ),
    Rule(
        RDNA4,
        _STALE,
        lambda step: valu_writes(step) & step.pairs_read & VCC,
        valu_reads,
        1,
        _until_committed("va_vcc", VCC),
    ),
)
