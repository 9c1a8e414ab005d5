"""Instructions that gfx1250 runs beside later ones of the same wave (CDNA5 manual, 5.7.2 and 7.12.1).

The numbers are those of LLVM's GCNHazardRecognizer.cpp, since the manual's table is illegible.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from emu.isa.amdgcn.generations import GFX1250
from emu.isa.amdgcn.hazards.rule import SAFE, VALU_SLOTS, WAIT_STATES, Gap, Rule, waits_for
from emu.isa.amdgcn.hazards.steps import (
    MODE,
    VECTORS,
    Step,
    is_sparse,
    matrix_factors,
    plain_valu_writes,
    set_mode,
    transcendental_result,
    valu_reads,
    valu_writes,
)
from emu.isa.interface import Kind, Standing


def _is_xdl(step: Step) -> bool:
    return step.is_matrix and not step.name.endswith("x4_f32")


def _shadow(step: Step) -> int:
    """How many VALU instructions can start while this matrix instruction runs."""
    if is_sparse(step):
        return 4 if step.name.endswith("iu8") else 2
    if step.name.endswith("iu8"):
        return 8
    is_all_fp4 = step.modifier("matrix_a_fmt") == step.modifier("matrix_b_fmt") == "MATRIX_FMT_FP4"
    return 1 if is_all_fp4 or re.search(r"x64_(fp8|bf8)", step.name) else 4


def _xdl_result(step: Step) -> int:
    return step.writes if _is_xdl(step) else 0


def _xdl_factors(step: Step) -> int:
    return matrix_factors(step) if _is_xdl(step) else 0


def _count_slots(gap: Gap, first: Step, step: Step) -> Gap:
    # LLVM takes a transfer to or from LDS for a VALU instruction, and no source says otherwise.
    return Gap(gap.length + (step.is_valu or step.instruction.declaration.kind is Kind.COPY))


def _until_finished(gap: Gap, first: Step, step: Step) -> Gap:
    if _is_xdl(first) and _is_xdl(step):
        # They finish in order, so a long one is over when a later short one is.
        return Gap(max(gap.length + 1, _shadow(first) - _shadow(step)))
    return SAFE if waits_for(step, "va_vdst") else _count_slots(gap, first, step)


def _overlapping(
    trouble: str, first: Callable[[Step], int], second: Callable[[Step], int], needs: int | Callable[[Step, Step], int]
) -> Iterator[Rule]:
    yield Rule(GFX1250, trouble, first, second, needs, replace(VALU_SLOTS, advance=_until_finished))
    doubt = (
        "a wait or a later matrix instruction between them should be enough, but the manual only counts instructions"
    )
    yield Rule(
        GFX1250, trouble, first, second, needs, replace(VALU_SLOTS, advance=_count_slots), Standing.DOUBTED, doubt
    )


RULES = (
    *_overlapping("a matrix result is read too soon", _xdl_result, _xdl_factors, lambda first, _: _shadow(first) + 1),
    *_overlapping(
        "a matrix result is read too soon",
        _xdl_result,
        lambda step: step.reads if step.is_plain_valu else 0,
        lambda first, _: _shadow(first),
    ),
    *_overlapping(
        "a result or a factor of a matrix instruction is overwritten too soon",
        lambda step: _xdl_result(step) | _xdl_factors(step),
        plain_valu_writes,
        lambda first, _: _shadow(first),
    ),
    *_overlapping(
        "the result of a transcendental instruction is read too soon",
        transcendental_result,
        lambda step: 0 if step.is_transcendental else valu_reads(step),
        1,
    ),
    *_overlapping(
        "the operand of a transcendental instruction is overwritten too soon",
        lambda step: step.reads & VECTORS if step.is_transcendental else 0,
        lambda step: 0 if step.is_transcendental else valu_writes(step),
        1,
    ),
    Rule(
        GFX1250,
        "s_set_vgpr_msb comes directly after s_setreg",
        set_mode,
        lambda step: MODE if step.name == "s_set_vgpr_msb" else 0,
        1,
        WAIT_STATES,
    ),
)
