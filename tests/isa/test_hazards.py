"""The rules for hazards, against numbers from AMD's manuals and against the delays that LLVM adds."""

import re
from collections import Counter

import pytest

from emu.isa.instruction_sets import load_code
from emu.isa.interface import Standing
from emu.targets import find_target
from tests.support.marks import slow
from tests.support.random_ir import compiled_chain
from tests.support.release import RELEASE
from tests.support.targets import SIX_TARGETS
from tools.mutation.delays import hazards_in, shortenings

CDNA, LATER_CDNA = "gfx90a gfx942 gfx950", "gfx942 gfx950"
F16 = "v_mfma_f32_16x16x16f16 v[0:3], v[4:5], v[6:7], v[8:11]"
LARGE = "v_mfma_f32_32x32x4f16 v[0:31], v[32:33], v[34:35], v[0:31]"
F32 = "v_mfma_f32_16x16x4f32 v[0:3], v4, v6, v[8:11]"
F64 = "v_mfma_f64_16x16x4f64 v[0:7], v[8:9], v[10:11], 0"
MIXED = "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:{}], v[12:{}], 0"
READ, OVERWRITE, STORE = "v_mov_b32 v40, v0", "v_mov_b32 v0, 0", "global_store_dword v[42:43], v0, off"
WIDE_STORE = "global_store_dwordx4 v[4:5], v[0:3], off"
OFFSET_STORE = "buffer_store_dwordx4 v[0:3], v4, s[0:3], s4 offen"
COMPARE, CMPX, TO_SGPR = "v_cmp_lt_u32 vcc, v1, v2", "v_cmpx_lt_u32 vcc, v1, v2", "v_readfirstlane_b32 s4, v1"
DPP, DOT = "v_mov_b32_dpp v1, v0 row_shr:1", "v_dot4_u32_u8 v0, v1, v2, v3"
HIGH_WORD = "v_add_u32_sdwa v0, v1, v2 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE"
SET_MODE = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 0"

WAIT_STATES = [
    ("gfx90a", F16, READ, 11),
    ("gfx942", F16, READ, 7),
    ("gfx950", F16, READ, 8),
    ("gfx90a gfx942", LARGE, STORE, 19),
    ("gfx950", LARGE, OVERWRITE, 20),
    ("gfx90a", F32, READ, 11),
    (LATER_CDNA, F32, READ, 10),
    ("gfx90a gfx942", F64, READ, 11),
    ("gfx950", F64, READ, 19),
    (CDNA, F64, STORE, 18),
    ("gfx950", MIXED.format(11, 19), READ, 12),
    ("gfx950", MIXED.format(7, 15) + " cbsz:4 blgp:4", READ, 8),
    ("gfx942", F16.replace("v[0:3]", "a[0:3]").replace("v[8:11]", "0"), "v_accvgpr_read_b32 v0, a3", 7),
    (CDNA, F16, "v_mfma_f32_16x16x16f16 v[0:3], v[4:5], v[6:7], v[0:3]", 0),
    ("gfx942", F16, "v_mfma_f32_16x16x16f16 v[12:15], v[4:5], v[6:7], v[2:5]", 5),
    ("gfx942", F16, "v_mfma_f32_4x4x4f16 v[0:3], v[4:5], v[6:7], v[0:3]", 5),
    ("gfx942", F16, "v_mfma_f32_16x16x16f16 v[12:15], v[4:5], v[2:3], 0", 7),
    ("gfx942", F16, "v_mov_b32 v9, 0", 3),
    (CDNA, F16, "v_mov_b32 v4, 0", 0),
    (CDNA, "v_mov_b32 v7, 0", F16, 2),
    (CDNA, CMPX, F16, 4),
    (CDNA, DOT, READ, 3),
    (CDNA, DOT, "v_dot4_u32_u8 v4, 1, v2, v0", 0),
    (CDNA, DOT, "v_dot4_u32_u8 v4, 1, v0, v2", 3),
    (CDNA, DOT, "v_mfma_f32_16x16x4f32 v[4:7], v0, v1, 0", 3),
    (LATER_CDNA, "v_exp_f32 v0, v1", READ, 1),
    (LATER_CDNA, "v_exp_f32 v0, v1", "v_log_f32 v2, v0", 0),
    ("gfx90a", "v_exp_f32 v0, v1", READ, 0),
    (CDNA, OVERWRITE, DPP, 2),
    (CDNA, OVERWRITE, "v_add_f32_dpp v0, v1, v0 row_shr:1", 0),
    (CDNA, CMPX, DPP, 5),
    ("gfx950", OVERWRITE, "v_permlane32_swap_b32 v0, v1", 2),
    ("gfx950", CMPX, "v_permlane16_swap_b32 v0, v1", 4),
    (LATER_CDNA, OVERWRITE, "v_readlane_b32 s0, v0, 3", 1),
    (LATER_CDNA, CMPX, TO_SGPR, 4),
    (CDNA, TO_SGPR, "v_writelane_b32 v0, 1, s4", 4),
    (CDNA, TO_SGPR, "global_load_dword v0, v1, s[4:5]", 5),
    (LATER_CDNA, TO_SGPR, "v_add_u32 v0, s4, v0", 2),
    ("gfx90a", TO_SGPR, "v_add_u32 v0, s4, v0", 0),
    (CDNA, COMPARE, "v_addc_co_u32 v0, vcc, v1, v2, vcc", 0),
    (CDNA, COMPARE, "v_div_fmas_f32 v0, v1, v2, v3", 4),
    (CDNA, "s_mov_b32 m0, 0", "buffer_load_dword v0, s[0:3], 0 offen lds", 1),
    (CDNA, "s_mov_b32 m0, 0", "s_sendmsg sendmsg(MSG_INTERRUPT)", 1),
    (LATER_CDNA, HIGH_WORD, READ, 1),
    (LATER_CDNA, HIGH_WORD, HIGH_WORD.replace("WORD_1", "WORD_0"), 1),
    (LATER_CDNA, "v_cvt_pk_fp8_f32 v0, v1, v2 op_sel:[0,0,1]", READ, 1),
    (LATER_CDNA, "v_fma_f16 v0, v1, v2, v3 op_sel:[0,0,1,0]", READ, 0),
    (LATER_CDNA, "v_pk_add_f16 v0, v1, v2", READ, 0),
    ("gfx90a", WIDE_STORE, OVERWRITE, 1),
    (LATER_CDNA, WIDE_STORE, OVERWRITE, 2),
    (CDNA, "global_store_dwordx2 v[4:5], v[0:1], off", OVERWRITE, 0),
    ("gfx90a", OFFSET_STORE, OVERWRITE, 0),
    ("gfx950", OFFSET_STORE, OVERWRITE, 1),
    (CDNA, SET_MODE, "s_getreg_b32 s0, hwreg(HW_REG_MODE)", 2),
    ("gfx1250", SET_MODE, "s_set_vgpr_msb 0", 1),
]

WMMA = "v_wmma_f32_16x16x32_f16 v[0:7], v[8:15], v[16:23], v[0:7]"
RDNA4_WMMA = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[12:15], 0"
RDNA3_WMMA = "v_wmma_f32_16x16x16_f16 v[0:7], v[8:15], v[16:23], 0"
VALU_SLOTS = [
    ("gfx1100 gfx1151", RDNA3_WMMA, "v_wmma_f32_16x16x16_f16 v[24:31], v[0:7], v[16:23], 0", 1),
    ("gfx1100", RDNA3_WMMA, READ, 0),
    ("gfx1201", RDNA4_WMMA, "v_wmma_f32_16x16x16_f16 v[24:31], v[8:11], v[4:7], 0", 1),
    ("gfx1201", RDNA4_WMMA, READ, 0),
    ("gfx1100 gfx1201 gfx1250", "v_cmpx_lt_u32 v1, v2", "v_permlanex16_b32 v0, v1, 0, 0", 1),
    ("gfx1100", "v_exp_f32 v0, v1", READ, 6),
    ("gfx1151 gfx1201", "v_exp_f32 v0, v1", READ, 0),
    ("gfx1250", "v_exp_f32 v0, v1", READ, 1),
    ("gfx1250", "v_exp_f32 v1, v0", OVERWRITE, 1),
    ("gfx1250", WMMA, READ, 4),
    ("gfx1250", WMMA, "v_mov_b32 v16, 0", 4),
    ("gfx1250", WMMA, WMMA, 0),
    ("gfx1250", WMMA, "v_wmma_f32_16x16x32_f16 v[24:31], v[0:7], v[16:23], 0", 5),
    ("gfx1250", "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0", READ, 8),
]

LONG_WMMA = "v_wmma_i32_16x16x64_iu8 v[0:7], v[8:15], v[16:23], 0"
OTHER_WMMA = "v_wmma_f32_16x16x32_f16 v[48:55], v[56:63], v[64:71], 0"
EXPERT = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 2"
RDNA_STORE = "global_store_b32 v[42:43], v0, off"
# The wait's text by name and by number, and a wait for something else.
WAITS = [
    ("gfx1100", "v_exp_f32 v0, v1", READ, "s_waitcnt_depctr", "depctr_va_vdst(0)", 0x0FFF),
    ("gfx1201", "v_mov_b32 v0, s1\ns_mov_b32 s0, 5", "s_mov_b32 s2, s0", "s_wait_alu", "depctr_sa_sdst(0)", 0xFFFE),
    ("gfx1201", f"v_mov_b32 v0, s5\n{TO_SGPR}", "v_mov_b32 v0, s4", "s_wait_alu", "depctr_va_sdst(0)", 0xF1FF),
    (
        "gfx1201",
        "v_mov_b32 v0, vcc_lo\nv_cmp_lt_u32 vcc_lo, v1, v2",
        "v_cndmask_b32 v0, v1, v2, vcc_lo",
        "s_wait_alu",
        "depctr_va_vcc(0)",
        0xFFFD,
    ),
    ("gfx1250", f"{EXPERT}\n{OVERWRITE}", RDNA_STORE, "s_wait_alu", "depctr_va_vdst(0)", 0x0FFF),
    ("gfx1250", f"{EXPERT}\n{READ}", "ds_load_b32 v0, v1", "s_wait_alu", "depctr_va_vdst(0)", 0x0FFF),
    ("gfx1250", f"{EXPERT}\n{RDNA_STORE}", OVERWRITE, "s_wait_alu", "depctr_vm_vsrc(0)", 0xFFE3),
]


def hazards(target, *lines, is_inline=True):
    text = "\n".join([";;#ASMSTART", *lines, ";;#ASMEND"] if is_inline else lines)
    code = load_code(text, find_target(target))
    found = code.hazards({index: code.decode(index) for index in range(len(code.statements))})
    return [hazard for hazard in found if hazard.standing is not Standing.NEEDLESS]


def shortfalls(target, *lines, **options):
    return [(hazard.missing, hazard.standing) for hazard in hazards(target, *lines, **options)]


def for_each_target(rows):
    return [(target, *rest) for targets, *rest in rows for target in targets.split()]


@pytest.mark.parametrize(
    ("target", "first", "second", "needed", "filler"),
    [(*row, "s_nop 0") for row in for_each_target(WAIT_STATES)]
    + [(*row, "v_nop") for row in for_each_target(VALU_SLOTS)],
)
def test_the_gap_that_a_pair_needs(target, first, second, needed, filler):
    assert not hazards(target, first, *[filler] * needed, second)
    if needed:
        assert shortfalls(target, first, *[filler] * (needed - 1), second) == [(1, Standing.REQUIRED)]


@pytest.mark.parametrize(("target", "first", "second", "wait", "name", "number"), WAITS)
def test_the_wait_that_a_pair_needs(target, first, second, wait, name, number):
    def found(operand):
        return shortfalls(target, first, f"{wait} {operand}", second, is_inline=False)

    assert (found(name), found(hex(number))) == ([], [])
    assert [standing for _, standing in found(hex(number ^ 0xFFFF))] == [Standing.REQUIRED]


def test_a_scalar_register_that_no_valu_instruction_has_read_needs_no_wait():
    write_and_read = "s_mov_b32 s0, 5", "v_mov_b32 v0, s0"
    assert not hazards("gfx1201", *write_and_read)
    assert hazards("gfx1201", "again:", *write_and_read, "s_cbranch_scc1 again")


def test_a_comparison_that_a_branch_has_waited_for_has_read_its_operands():
    compare, load = "v_cmp_eq_u32 vcc_lo, 1, v0", "ds_load_b32 v0, v1"
    assert not hazards("gfx1250", EXPERT, compare, "s_cbranch_vccz on", "on:", load)
    assert hazards("gfx1250", EXPERT, compare, "s_cbranch_scc1 on", "on:", load)
    assert hazards("gfx1250", EXPERT, READ, "s_cbranch_vccz on", "on:", load)


def test_s_nop_counts_up_to_16_and_only_where_wait_states_do():
    assert not hazards("gfx90a", F16, "s_nop 10", READ)
    assert shortfalls("gfx90a", F16, "s_nop 16", READ) == [(10, Standing.REQUIRED)]
    assert shortfalls("gfx1250", WMMA, "s_nop 15", "s_delay_alu instid0(TRANS32_DEP_1)", READ) == [
        (4, Standing.REQUIRED)
    ]


def test_the_shortest_path_counts():
    assert shortfalls("gfx942", F16, "s_cbranch_scc1 on", "s_nop 15", "on:", READ) == [(6, Standing.REQUIRED)]
    assert shortfalls("gfx942", "again:", READ, F16, "s_cbranch_scc1 again") == [(6, Standing.REQUIRED)]
    assert not hazards("gfx942", F16, "s_branch end", READ, "end:", "s_endpgm")


def test_high_registers_are_told_apart():
    assert not hazards("gfx1250", WMMA, "s_set_vgpr_msb 1", READ)
    assert [hazard.register for hazard in hazards("gfx1250", "s_set_vgpr_msb 0x41", "v_exp_f32 v0, v1", READ)] == [
        "v256"
    ]


@pytest.mark.parametrize(
    ("target", "lines", "is_inline"),
    [
        ("gfx942", (COMPARE, "v_cndmask_b32 v0, v1, v2, vcc"), True),
        ("gfx942", (OFFSET_STORE, OVERWRITE), True),
        ("gfx942", (DOT, "v_mfma_f32_16x16x4f32 v[4:7], v0, v1, 0"), False),
        ("gfx950", (LARGE, "s_nop 15", "s_nop 2", READ), False),
        ("gfx1250", (WMMA, "s_wait_alu depctr_va_vdst(0)", READ), True),
        ("gfx1250", (EXPERT, OVERWRITE, RDNA_STORE), True),
        ("gfx1250", (LONG_WMMA, OTHER_WMMA, *["v_nop"] * 4, READ), True),
    ],
)
def test_where_sources_disagree_a_hazard_is_only_doubted(target, lines, is_inline):
    (hazard,) = hazards(target, *lines, is_inline=is_inline)
    assert hazard.standing is Standing.DOUBTED and hazard.doubt


@pytest.mark.skipif(RELEASE < (3, 9), reason="the intrinsics are spelled for the LLVM of Triton 3.9")
@pytest.mark.parametrize("seeds", [range(4), slow(range(4, 24))], ids=["few", "more"])
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_llvm_adds_the_delays_that_the_rules_ask_for_and_hardly_more(target, seeds):
    standings = Counter()
    for seed in seeds:
        assembly = compiled_chain(target, seed)
        assert Standing.REQUIRED not in [hazard.standing for hazard in hazards_in(assembly, find_target(target))]
        if target == "gfx1250":
            # LLVM also waits for results that a load has replaced since. Here loads count for nothing in a gap.
            assembly = re.sub(r"\tglobal_load_.*", "", assembly)
        standings.update(shortening.standing for shortening in shortenings(assembly, find_target(target)))
    # LLVM also waits for results that have been overwritten since, and starts each gfx1250 kernel with a v_nop.
    unexplained = standings[None] - (len(seeds) if target == "gfx1250" else 0)
    assert standings[Standing.REQUIRED] and unexplained <= 0.1 * standings.total()
