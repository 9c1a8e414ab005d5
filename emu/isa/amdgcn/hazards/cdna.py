"""Wait states of CDNA2 to CDNA4, apart from those of matrix instructions (section 4.5 of each manual).

Where a cell of the table is illegible, the number is that of LLVM's GCNHazardRecognizer.cpp.
"""

import re

from emu.isa.amdgcn.generations import GFX9, GFX90A, GFX942, GFX950
from emu.isa.amdgcn.hazards.rule import WAIT_STATES, Rule
from emu.isa.amdgcn.hazards.steps import (
    EXEC,
    M0,
    MODE,
    SCALARS,
    VCC,
    VECTORS,
    Step,
    names_mode,
    permlane_exec,
    set_mode,
    set_of,
    transcendental_result,
    valu_reads,
    valu_vector_writes,
    valu_writes,
)
from emu.isa.interface import Standing

SINCE_CDNA3 = GFX942 | GFX950

_LANE_SELECTING = ("v_readlane_b32", "v_writelane_b32")
_LANE_READING = ("v_readlane_b32", "v_readfirstlane_b32")
_CARRYING = ("v_addc_co_u32", "v_subb_co_u32", "v_subbrev_co_u32")
_TO_ONE_BYTE = re.compile(r"v_cvt_(scalef32_)?(sr_fp8|sr_bf8|pk_fp4)_")
_PACKED_ENCODING = ("v_pk_", "v_fma_mix", "v_dot", "v_mfma", "v_smfmac")


def _valu_scalar_writes(step: Step) -> int:
    return valu_writes(step) & SCALARS


def _mode_access(step: Step) -> int:
    return MODE if step.name.startswith(("s_setreg", "s_getreg")) and names_mode(step) else 0


def _late_m0_read(step: Step) -> int:
    if step.name.startswith(("s_sendmsg", "s_movrel")) or "addtid" in step.name:
        return M0
    is_lds_transfer = step.is_vmem and "lds" in f"{step.name} {step.text}"
    return M0 if is_lds_transfer else 0


def _lane_select(step: Step) -> int:
    return step.operands[2] if step.name in _LANE_SELECTING else 0


def _carry_in(step: Step) -> int:
    return step.operands[-1] if step.name in _CARRYING else 0


def _selection_mask(step: Step) -> int:
    return step.operands[-1] if step.name == "v_cndmask_b32" else 0


def _scalar_constants(step: Step) -> int:
    """Scalar operands that a VALU instruction reads as numbers, and not as a bit for each lane."""
    if not (step.is_valu and step.named_reads & SCALARS):
        return 0
    if step.name in _CARRYING or step.name == "v_cndmask_b32":
        return step.operands[-3] | step.operands[-2]
    return step.named_reads


def _dpp_source(step: Step) -> int:
    """The operand that comes from other lanes. It follows the results."""
    return step.operands[sum(run.is_named for run in step.instruction.writes)] if step.is_dpp else 0


def _wide_store_data(has_scalar_offset: bool, step: Step) -> int:
    """More than 64 bits. No address is that wide."""
    if not step.is_vmem:
        return 0
    reads = [run for run in step.instruction.reads if run.is_named]
    offsets = [run for run in reads if run.file == "s" and run.length == 1 and step.name.startswith("buffer_")]
    data = set_of(run for run in reads if run.file != "s" and run.length > 2)
    return data if bool(offsets) == has_scalar_offset else 0


def _store_data(step: Step) -> int:
    return _wide_store_data(False, step)


def _offset_store_data(step: Step) -> int:
    return _wide_store_data(True, step)


def _shifted_result(step: Step) -> int:
    """One that SDWA or op_sel moves to a part of its register."""
    if not step.is_valu or step.name.startswith(_PACKED_ENCODING):
        return 0
    is_shifted = step.name.startswith("v_cvt_scalef32_sr_pk_fp4_")  # into any byte, says LLVM
    if "_sel:" in step.text:
        first_result_flag = 2 if _TO_ONE_BYTE.match(step.name) else len(step.operands) - 1
        is_shifted |= step.modifier("dst_sel") not in ("", "DWORD") or any(step.flags("op_sel")[first_result_flag:])
    return step.writes & VECTORS if is_shifted else 0


def _read_or_merged(step: Step) -> int:
    """A write to a part of a register reads the rest."""
    keeps_rest = step.name.startswith(("v_fma_mixlo", "v_fma_mixhi")) or bool(_shifted_result(step))
    if keeps_rest and step.modifier("dst_unused") in ("", "UNUSED_PRESERVE"):
        return step.reads | step.writes
    return valu_reads(step)


def _packed_result(step: Step) -> int:
    """LLVM keeps the first flag of op_sel_hi in the bit that elsewhere says that the result is shifted."""
    if not step.name.startswith(("v_pk_", "v_fma_mix")):
        return 0
    flags = step.flags("op_sel_hi") or [step.name.startswith("v_pk_")]
    return step.writes if flags[0] else 0


_STORE_DATA = "the data of a wide store is overwritten too soon"
_DPP_READ = "a DPP instruction uses a VALU result too soon"
_SCALAR_READ = "a VALU instruction reads a scalar register too soon after another wrote it"
_SHIFTED = "a register is used too soon after a write to a part of it"

RULES = (
    Rule(GFX9, "MODE is used too soon after s_setreg", set_mode, _mode_access, 2, WAIT_STATES),
    Rule(
        GFX9,
        "M0 is used too soon after a scalar instruction wrote it",
        lambda step: step.writes & M0 if step.is_salu else 0,
        _late_m0_read,
        1,
        WAIT_STATES,
    ),
    # Scalar registers that a VALU instruction writes.
    Rule(
        GFX9,
        "a memory instruction reads a scalar register too soon after a VALU instruction wrote it",
        _valu_scalar_writes,
        lambda step: step.reads & ~EXEC if step.is_vmem else 0,
        5,
        WAIT_STATES,
    ),
    Rule(
        GFX9,
        "a lane is selected by a scalar register too soon after a VALU instruction wrote it",
        _valu_scalar_writes,
        _lane_select,
        4,
        WAIT_STATES,
    ),
    Rule(
        GFX9,
        "v_div_fmas reads VCC too soon after a VALU instruction wrote it",
        _valu_scalar_writes,
        lambda step: VCC if step.name.startswith("v_div_fmas") else 0,
        4,
        WAIT_STATES,
    ),
    Rule(SINCE_CDNA3, _SCALAR_READ, _valu_scalar_writes, _scalar_constants, 2, WAIT_STATES),
    Rule(
        SINCE_CDNA3,
        _SCALAR_READ,
        _valu_scalar_writes,
        _selection_mask,
        2,
        WAIT_STATES,
        Standing.DOUBTED,
        "LLVM waits here, but the manual exempts a carry, and AMD's own assembly does not wait for such a mask",
    ),
    # The manual gives a carry no wait state.
    Rule(SINCE_CDNA3, _SCALAR_READ, _valu_scalar_writes, _carry_in, 2, WAIT_STATES, Standing.NEEDLESS),
    # Moves between lanes.
    Rule(GFX9, _DPP_READ, valu_vector_writes, _dpp_source, 2, WAIT_STATES),
    # LLVM waits for every operand. AMD's own reductions wait only for the one that comes from other lanes.
    Rule(
        GFX9,
        _DPP_READ,
        lambda step: step.writes & VECTORS,
        lambda step: step.reads | step.writes if step.is_dpp else 0,
        2,
        WAIT_STATES,
        Standing.NEEDLESS,
    ),
    Rule(
        GFX9,
        "a DPP instruction comes too soon after a VALU instruction wrote EXEC",
        _valu_scalar_writes,
        lambda step: EXEC if step.is_dpp else 0,
        5,
        WAIT_STATES,
    ),
    Rule(
        SINCE_CDNA3,
        "a lane is read or written too soon after a VALU instruction wrote EXEC",
        _valu_scalar_writes,
        lambda step: EXEC if step.name in _LANE_SELECTING or step.name in _LANE_READING else 0,
        4,
        WAIT_STATES,
    ),
    Rule(
        SINCE_CDNA3,
        "a lane of a VALU result is read too soon",
        valu_vector_writes,
        lambda step: step.reads if step.name in _LANE_READING else 0,
        1,
        WAIT_STATES,
    ),
    Rule(
        GFX950,
        "a lane swap reads a VALU result too soon",
        valu_vector_writes,
        lambda step: step.reads if step.name.startswith("v_permlane") else 0,
        2,
        WAIT_STATES,
    ),
    Rule(GFX950, "a lane swap comes too soon after a write of EXEC", valu_writes, permlane_exec, 4, WAIT_STATES),
    # Stores. The manuals exempt one with a scalar offset, but LLVM's authors measured that gfx950 does not.
    Rule(GFX90A, _STORE_DATA, _store_data, valu_writes, 1, WAIT_STATES),
    Rule(SINCE_CDNA3, _STORE_DATA, _store_data, valu_writes, 2, WAIT_STATES),
    Rule(GFX950, _STORE_DATA, _offset_store_data, valu_writes, 1, WAIT_STATES),
    Rule(
        GFX942,
        _STORE_DATA,
        _offset_store_data,
        valu_writes,
        1,
        WAIT_STATES,
        Standing.DOUBTED,
        "the manual exempts a store with a scalar offset, which has proved wrong on gfx950",
    ),
    # Results that are not forwarded.
    Rule(
        SINCE_CDNA3,
        "the result of a transcendental instruction is read too soon",
        transcendental_result,
        lambda step: 0 if step.is_transcendental else valu_reads(step),
        1,
        WAIT_STATES,
    ),
    Rule(SINCE_CDNA3, _SHIFTED, _shifted_result, _read_or_merged, 1, WAIT_STATES),
    Rule(
        SINCE_CDNA3,
        _SHIFTED,
        _shifted_result,
        valu_writes,
        1,
        WAIT_STATES,
        Standing.DOUBTED,
        "LLVM waits before any write, since some read the register for ECC, but the manual names only reads",
    ),
    Rule(
        SINCE_CDNA3,
        _SHIFTED,
        _packed_result,
        lambda step: valu_reads(step) | valu_writes(step),
        1,
        WAIT_STATES,
        Standing.NEEDLESS,
    ),
)
