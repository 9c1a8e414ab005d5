"""A few instructions and an assertion on registers. Expected values are worked out from the manual."""

import numpy as np
import pytest

from emu.errors import UnsupportedError
from emu.isa.amdgcn.registers import EXEC, MODE, SCC, VCC
from emu.isa.interface import POISON
from tests.support.wave import LANES, Bench

ONE, TWO, MINUS_ZERO, INFINITY, QUIET, SIGNALLING = 0x3F800000, 0x40000000, 1 << 31, 0x7F800000, 0x7FC00001, 0x7F800002


@pytest.fixture
def wave(executor):
    return Bench(executor)


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("v_sub_u32 v0, v1, v2", (1, 2), 0xFFFFFFFF),
        ("v_sub_u32 v0, v1, v2 clamp", (1, 2), 0),
        ("v_add_i32 v0, v1, v2 clamp", (0x7FFFFFFF, 5), 0x7FFFFFFF),
        ("v_lshlrev_b32 v0, v1, v2", (33, 3), 6),
        ("v_ashrrev_i32 v0, 4, v1", (0x80000000,), 0xF8000000),
        ("v_bfe_i32 v0, v1, 4, 4", (0xE0,), 0xFFFFFFFE),
        ("v_bfe_u32 v0, v1, 28, 8", (0xA0000000,), 0xA),
        ("v_bfe_i32 v0, v1, 4, 0", (0xFF,), 0),
        ("v_alignbit_b32 v0, v1, v2, 8", (0x11223344, 0x55667788), 0x44556677),
        ("v_alignbit_b32 v0, v1, v2, 32", (0x11223344, 0x55667788), 0x55667788),
        ("v_perm_b32 v0, v1, v2, v3", (0x81223344, 0x55667788, 0x0B0C0500), 0xFF003388),
        ("v_perm_b32 v0, v1, v2, v3", (0x01223344, 0x55668788, 0x080D090B), 0xFFFF0000),
        ("v_mul_i32_i24 v0, v1, v2", (0x7FFFFFFF, 3), 0xFFFFFFFD),
        ("v_mul_hi_i32 v0, v1, v2", (0x80000000, 4), 0xFFFFFFFE),
        ("v_ffbh_i32 v0, v1", (0xFFFF3333,), 16),
        ("v_ffbl_b32 v0, v1", (0,), 0xFFFFFFFF),
        ("v_med3_i32 v0, v1, v2, v3", (5, 0xFFFFFFFF, 9), 5),
        ("v_dot4_i32_i8 v0, v1, v2, v3", (0xFF020304, 0x02020202, 100), 116),
        ("v_sad_u8 v0, v1, v2, v3", (0xFF000507, 0x00FF0705, 1000), 1514),
        ("v_sad_hi_u8 v0, v1, v2, v3", (0xFF000507, 0x00FF0705, 1000), 514 << 16 | 1000),
        ("v_msad_u8 v0, v1, v2, v3", (0xFF000507, 0x00FF0705, 1000), 1259),
        ("v_sad_u16 v0, v1, v2, v3", (0xFFFF0100, 0x000100FF, 1), 0x10000),
        ("v_sat_pk_u8_i16 v0, v1", (0x01008000,), 0xFF00),
        ("v_sat_pk_u8_i16 v0, v1", (0x001200FE,), 0x12FE),
        ("v_cvt_off_f32_i4 v0, v1", (0x78,), 0xBF000000),
        ("v_cvt_off_f32_i4 v0, v1", (0xF7,), 0x3EE00000),
        # Older 16-bit instructions clear the upper half; those with op_sel keep it.
        ("v_add_u16 v0, v1, v2", (0xAAAAFFFF, 2), 1),
        ("v_mad_u16 v0, v1, v2, v3", (3, 4, 5), POISON & 0xFFFF0000 | 17),
        ("v_mad_u16 v0, v1, v2, v3 op_sel:[1,0,0,1]", (0x30000, 4, 5), 17 << 16 | POISON & 0xFFFF),
        ("v_pk_sub_u16 v0, v1, v2 op_sel:[1,0] op_sel_hi:[0,1]", (0x00090005, 0x00010002), 0x00040007),
        ("v_pk_add_f16 v0, v1, 1.0 op_sel_hi:[1,0] neg_hi:[1,0]", (0x42003C00,), 0xC0004000),
        ("v_add_u32_sdwa v0, sext(v1), v2 src0_sel:BYTE_1 src1_sel:WORD_1", (0xFE00, 0x50000), 3),
        ("v_mov_b32_sdwa v0, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT", (0x80,), 0xFFFF8000),
        ("v_mov_b32_sdwa v0, v1 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE", (0x12,), POISON & 0xFF00FFFF | 0x120000),
        ("v_add_f32 v0, -|v1|, 4.0", (TWO,), TWO),
        ("v_mul_f32 v0, v1, v1 clamp", (TWO,), ONE),
        ("v_mul_f32 v0, v1, v2 clamp", (QUIET, ONE), 0),
        ("v_mul_f32 v0, v1, v1 mul:2", (ONE,), ONE),  # ignored in IEEE mode
        ("v_fma_f32 v0, v1, v1, v2", (0x3F800001, 0xBF800002), 0x28800000),  # 2^-46 survives
        ("v_add_f32 v0, v1, v2", (ONE, SIGNALLING), 0x7FC00002),
        ("v_sub_f32 v0, v1, v1", (INFINITY,), 0xFFC00000),
        ("v_max_f32 v0, v1, v2", (QUIET, TWO), TWO),
        ("v_max_f32 v0, v1, v2", (TWO, SIGNALLING), 0x7FC00002),
        ("v_max_f32 v0, v1, v2", (MINUS_ZERO, 0), 0),
        ("v_min_f32 v0, v1, v2", (0, MINUS_ZERO), MINUS_ZERO),
        ("v_med3_f32 v0, v1, v2, v3", (QUIET, TWO, ONE), ONE),
        ("v_fract_f32 v0, v1", (0x80000001,), 0x3F7FFFFF),
        ("v_ldexp_f32 v0, v1, v2", (0x3FC00000, -149 & 0xFFFFFFFF), 2),
        ("v_frexp_exp_i32_f32 v0, v1", (1,), -148 & 0xFFFFFFFF),
        ("v_cvt_i32_f32 v0, v1", (INFINITY,), 0x7FFFFFFF),
        ("v_cvt_u32_f32 v0, -v1", (TWO,), 0),
        ("v_cvt_i32_f32 v0, v1", (QUIET,), 0),
        ("v_cvt_f16_f32 v0, v1", (0x477FF000,), 0x7C00),
        ("v_cvt_pkrtz_f16_f32 v0, v1, v2", (0x477FF000, 0x3F803FFF), 0x3C017BFF),
        ("v_cvt_pk_fp8_f32 v0, v1, v2 op_sel:[0,0,1]", (ONE, 0x43800000), 0x80400000 | POISON & 0xFFFF),
        ("v_cvt_f32_bf8_sdwa v0, v1 src0_sel:BYTE_2", (0x440000,), TWO),
        ("v_fma_mix_f32 v0, v1, v2, v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]", (0x40000000, TWO, 0xC200), ONE),
        ("v_rcp_f32 v0, v1", (1,), INFINITY),
        ("v_sqrt_f32 v0, -v1", (ONE,), 0xFFC00000),
    ],
)
def test_vector_result(wave, text, inputs, expected):
    for register, value in enumerate(inputs, 1):
        wave.put(register, value, np.uint32)
    wave.run(text)
    assert {hex(word) for word in wave.v[0]} == {hex(expected)}


@pytest.mark.parametrize(
    ("text", "expected", "scc"),
    [
        ("s_add_u32 s0, -1, 2", 1, 1),
        ("s_add_i32 s0, -1, 2", 1, 0),
        ("s_add_i32 s0, 0x7fffffff, 1", 0x80000000, 1),
        ("s_sub_u32 s0, 1, 2\ns_subb_u32 s0, 5, 5", 0xFFFFFFFF, 1),
        ("s_movk_i32 s0, 0xfff0\ns_addk_i32 s0, 0x11", 1, 0),
        ("s_bfe_i32 s0, 0xf00, 0x40008", 0xFFFFFFFF, 1),
        ("s_bfe_u32 s0, 0xf00, 8", 0, 0),
        ("s_lshl4_add_u32 s0, 0x10000000, 3", 3, 1),
        ("s_cmp_lt_i32 -1, 0\ns_cselect_b32 s0, 7, 9", 7, 1),
        ("s_cmp_lt_u32 -1, 0\ns_cselect_b32 s0, 7, 9", 9, 0),
        ("s_mov_b32 s0, 0xffff\ns_cmpk_eq_u32 s0, 0xffff", 0xFFFF, 1),
        ("s_mov_b64 s[2:3], 0xffffffff\ns_bcnt1_i32_b64 s0, s[2:3]", 32, 1),
        ("s_mov_b64 s[2:3], -2\ns_bcnt1_i32_b64 s0, s[2:3]", 63, 1),
        ("s_mov_b32 s0, 0.15915494", 0x3E22F983, 0),
    ],
)
def test_scalar_result(wave, text, expected, scc):
    wave.run(text)
    assert (wave.s[0], wave.s[SCC]) == (expected, scc)


def test_constants_of_64_bit_operands(wave):
    wave.put(6, 0.0)
    wave.run("v_add_f64 v[0:1], v[6:7], 0x40080000\nv_add_f64 v[2:3], v[6:7], -0.5\nv_mov_b64 v[4:5], -3")
    assert (wave.get(0, np.float64)[0], wave.get(2, np.float64)[0], wave.get(4, np.int64)[0]) == (3.0, -0.5, -3)


def test_divergent_branches_write_their_own_lanes(wave):
    wave.put(1, LANES)
    wave.run("""
        v_cmp_gt_u32 vcc, 40, v1
        s_and_saveexec_b64 s[0:1], vcc
        v_mov_b32 v0, 1
        v_cmp_le_u32 s[4:5], 38, v1
        s_xor_b64 exec, exec, s[0:1]
        v_mov_b32 v0, 2
        v_readfirstlane_b32 s2, v1
        s_or_b64 exec, exec, s[0:1]
    """)
    assert list(wave.v[0]) == [1] * 40 + [2] * 24
    assert (wave.pair(4), wave.s[2], wave.pair(EXEC)) == (3 << 38, 40, 2**64 - 1)


def test_carry_links_two_halves(wave):
    values = np.random.default_rng(0).integers(0, 2**64, (2, 64), np.uint64)
    wave.put(2, values[0])
    wave.put(4, values[1])
    wave.run("v_add_co_u32 v0, vcc, v2, v4\nv_addc_co_u32 v1, vcc, v3, v5, vcc")
    totals = [int(a) + int(b) for a, b in values.T]
    assert list(wave.get(0, np.uint64)) == [total % 2**64 for total in totals]
    assert wave.pair(VCC) == sum((total >> 64) << lane for lane, total in enumerate(totals))


KEPT = 99


@pytest.mark.parametrize(
    ("control", "source"),
    [
        ("quad_perm:[1,1,3,0]", lambda n: n // 4 * 4 + [1, 1, 3, 0][n % 4]),
        ("row_shr:3", lambda n: n - 3 if n % 16 >= 3 else KEPT),
        ("row_shl:3 bound_ctrl:1", lambda n: n + 3 if n % 16 < 13 else 0),
        ("row_ror:4", lambda n: n - 4 if n % 16 >= 4 else n + 12),
        ("row_mirror bank_mask:0x2", lambda n: n // 16 * 16 + 15 - n % 16 if 4 <= n % 16 < 8 else KEPT),
        ("row_bcast:15 row_mask:0xa", lambda n: [KEPT, 15, KEPT, 47][n // 16]),
        ("row_bcast:31 row_mask:0xc", lambda n: 31 if n >= 32 else KEPT),
        ("wave_shr:1", lambda n: n - 1 if n else KEPT),
    ],
)
def test_dpp(wave, control, source):
    wave.put(1, LANES)
    wave.run(f"v_mov_b32 v0, {KEPT}\nv_mov_b32_dpp v0, v1 {control}")
    assert list(wave.v[0]) == [source(lane) for lane in range(64)]


def test_inactive_lanes_offer_nothing(wave):
    wave.put(1, LANES + 100)
    wave.put(2, (LANES ^ 1) * 4)
    wave.set_pair(EXEC, 0b1110)
    wave.run("""
        v_mov_b32_dpp v3, v1 quad_perm:[1,0,3,2]
        ds_bpermute_b32 v4, v2, v1
        ds_swizzle_b32 v5, v1 offset:swizzle(SWAP,1)
        ds_permute_b32 v6, v2, v1
    """)
    assert list(wave.v[3, :4]) == [POISON, POISON, 103, 102]
    assert wave.v[4:7, :4].tolist() == [[POISON, 0, 103, 102]] * 3


def test_lane_numbers_and_single_lanes(wave):
    wave.run("""
        v_mbcnt_lo_u32_b32 v0, -1, 0
        v_mbcnt_hi_u32_b32 v0, -1, v0
        s_mov_b64 exec, 0
        v_writelane_b32 v0, -1, 50
        v_readlane_b32 s0, v0, 49
    """)
    assert (list(wave.v[0]), wave.s[0]) == ([*range(50), 0xFFFFFFFF, *range(51, 64)], 49)


def test_mode_changes_flushing_rounding_and_overflow(wave):
    wave.put(1, 1, np.uint32)
    wave.put(2, 1e6, np.float32)
    wave.run("""
        v_add_f32 v10, v1, v1
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0
        v_add_f32 v11, v1, v1
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1
        v_cvt_f16_f32 v12, v2
        v_cvt_pk_fp8_f32 v13, v2, -v2
        s_setreg_imm32_b32 hwreg(HW_REG_MODE), 0x3fc
        v_cvt_f16_f32 v14, -v2
        s_getreg_b32 s0, hwreg(HW_REG_MODE, 2, 2)
    """)
    assert list(wave.v[10:15, 0] & 0xFFFF) == [2, 0, 0x7BFF, 0xFF7F, 0xFBFF]
    assert (wave.s[0], wave.s[MODE]) == (3, 0x3FC)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("v_frobnicate_b32 v0, v1", "unknown instruction v_frobnicate_b32"),
        ("v_add_f32 v0, v1, v2 sparkle:3", "unknown modifier sparkle:3"),
        ("v_and_b32 v0, v1, v2 clamp", "unknown modifier clamp"),
        ("v_mov_b32 v0, v999", "unknown operand v999"),
        ("v_mov_b32 v0", "too few operands"),
        ("v_mov_b64 v[0:1], v2", "expected 2 vector"),
        ("s_branch nowhere", "unknown operand nowhere"),
        (".sparkle 3", "unknown directive .sparkle"),
        (".long 0xbf800000", "unknown instruction .long"),
        ("s_getreg_b32 s0, hwreg(HW_REG_TRAPSTS)", "HW_REG_TRAPSTS"),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 28, 1), 1", "MODE bits 0x10000000"),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 3\nv_add_f32 v0, v1, v2", "rounding mode toward_zero"),
    ],
)
def test_what_is_not_emulated_is_named(wave, text, named):
    with pytest.raises(UnsupportedError, match=named):
        wave.run(text)
