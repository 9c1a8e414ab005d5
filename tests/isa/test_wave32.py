"""What gfx11 and later add to arithmetic, lanes and registers."""

import json

import ml_dtypes
import numpy as np
import pytest

from emu.errors import UnsupportedError
from emu.isa.amdgcn.control.counters import LDS, SCALAR, VECTOR, limits_of
from emu.isa.amdgcn.registers import EXEC, SCC, VCC
from emu.isa.interface import POISON, Statement
from emu.targets import TARGETS
from tests.support.reference import reference_file
from tests.support.targets import WAVE32
from tests.support.wave import Bench, as_words

LANES = np.arange(32, dtype=np.uint32)
ONE, TWO, THREE = 0x3F800000, 0x40000000, 0x40400000
UPPER = POISON & 0xFFFF0000


@pytest.fixture(params=WAVE32)
def wave(request, executor):
    return Bench(executor, target=request.param)


@pytest.fixture
def cdna5(executor):
    return Bench(executor, target="gfx1250")


@pytest.mark.parametrize(
    ("target", "text", "inputs", "expected"),
    [
        ("gfx1100", "v_add_f16 v0.h, v1.l, v1.h", (0x40003C00,), 0x42000000 | POISON & 0xFFFF),
        ("gfx1201", "v_mov_b16 v0.l, v1.h", (0x12345678,), UPPER | 0x1234),
        ("gfx1201", "v_cvt_f32_f16 v0, v1.h", (0x40003C00,), TWO),
        ("gfx1100", "v_xor3_b32 v0, v1, v2, v3", (1, 3, 6), 4),
        ("gfx1100", "v_dot4_i32_iu8 v0, v1, v2, v3 neg_lo:[1,0,0]", (0xFF, 0xFF, 300), 45),  # -1 * 255
        ("gfx1100", "v_dot4_i32_iu8 v0, v1, v2, v3", (0xFF, 0xFF, 0), 255 * 255),
        ("gfx1201", "v_max_num_f32 v0, v1, v2", (0x7FA00000, ONE), ONE),  # even a signalling NaN loses
        ("gfx1201", "v_maximum_f32 v0, v1, v2", (0x7FC00001, ONE), 0x7FC00001),
        # An output modifier flushes before it scales, and a result that it makes subnormal keeps its sign.
        ("gfx1201", "v_mul_f32 v0, v1, 1.0 mul:4", (0x80400000,), 0),
        ("gfx1201", "v_mul_f32 v0, v1, 1.0 div:2", (0x80FFFFFF,), 0x80000000),
        ("gfx1201", "v_mul_f32 v0, v1, 1.0 div:2", (0x81000000,), 0x80800000),
        ("gfx1250", "v_pk_add_bf16 v0, v1, v2", (0x3F813F80, 0x3B803B80), 0x3F823F80),  # ties to even, not cut
        ("gfx1250", "v_pk_mul_bf16 v0, v1, v2", (0x00010002, 0x3F803F00), 0x00010001),  # subnormals are kept
    ],
)
def test_result(executor, target, text, inputs, expected):
    wave = Bench(executor, target=target)
    for register, value in enumerate(inputs, 1):
        wave.put(register, value, np.uint32)
    wave.run(text)
    assert {hex(word) for word in wave.v[0]} == {hex(expected)}


def test_a_lane_mask_is_one_register(wave):
    wave.v[1], wave.s[[4, 5, VCC + 1]] = LANES, 7
    wave.run("""
        v_cmp_gt_u32_e64 s4, 3, v1
        v_cmp_lt_u32_e32 vcc_lo, 29, v1
        v_cmpx_ne_u32_e32 1, v1
        v_cndmask_b32_e64 v0, 10, 20, s4
    """)
    assert list(wave.s[[4, 5, VCC, VCC + 1, EXEC]]) == [0b111, 7, 0xC0000000, 7, 0xFFFFFFFD]
    assert list(wave.v[0]) == [20, POISON, 20] + [10] * 29


def test_both_halves_of_a_dual_issue_read_before_either_writes(wave):
    wave.v[0], wave.v[1], wave.s[EXEC] = LANES, 100, 0xFFFF
    wave.run("v_dual_mov_b32 v0, v1 :: v_dual_add_nc_u32 v1, 5, v0")
    assert list(wave.v[0]) == [100] * 16 + list(range(16, 32))
    assert list(wave.v[1]) == list(range(5, 21)) + [100] * 16


def test_a_dual_issue_has_implied_operands(wave):
    wave.v[:4], wave.s[VCC] = np.uint32([ONE, 9, TWO, THREE])[:, None], 1
    wave.run("v_dual_fmac_f32 v0, v2, v3 :: v_dual_cndmask_b32 v1, v0, v1")
    assert set(wave.get(0, np.float32)) == {7}
    assert list(wave.v[1]) == [9] + [ONE] * 31


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("v_mov_b32_dpp v0, v1 row_share:5 row_mask:0xf bank_mask:0xf", lambda n: n // 16 * 16 + 5),
        ("v_mov_b32_dpp v0, v1 row_xmask:9 row_mask:0xf bank_mask:0xf", lambda n: n ^ 9),
        ("v_mov_b32_dpp v0, v1 dpp8:[7,6,5,4,3,2,1,0]", lambda n: n ^ 7),
        ("v_permlane16_b32 v0, v1, 0x87654321, 0x0fedcba9", lambda n: n // 16 * 16 + (n + 1) % 16),
        ("v_permlanex16_b32 v0, v1, 0x87654321, 0x0fedcba9", lambda n: (16 if n < 16 else 0) + (n + 1) % 16),
        ("v_mul_u32_u24 v2, 12, v1\nds_bpermute_b32 v0, v2, v1", lambda n: 3 * n % 32),
    ],
)
def test_lane_pattern(wave, text, source):
    wave.v[1] = LANES
    wave.run(text)
    assert list(wave.v[0]) == [source(lane) for lane in range(32)]


@pytest.mark.parametrize(("controls", "expected"), [("", POISON), ("op_sel:[1,0]", 17), ("op_sel:[0,1]", 0)])
def test_permlane_from_an_inactive_lane(wave, controls, expected):
    wave.v[1], wave.s[EXEC] = LANES + 1, 0xFFFF
    wave.run(f"v_permlanex16_b32 v0, v1, 0, 0 {controls}")
    assert list(wave.v[0]) == [expected] * 16 + [POISON] * 16


@pytest.mark.parametrize("target", ["gfx1150", "gfx1201", "gfx1250"])
def test_scalar_floats(executor, target):
    wave = Bench(executor, target=target)
    wave.s[:4] = np.float32([1 + 2**-12, 3, -1 - 2**-11, -2.75]).view(np.uint32)
    wave.run("""
        s_mov_b32 exec_lo, 0
        s_fmac_f32 s2, s0, s0
        s_cvt_i32_f32 s4, s3
        s_cvt_f16_f32 s5, s1
        s_cmp_lt_f32 s3, s1
    """)
    assert (wave.s[2].view(np.float32), wave.s[4].view(np.int32), wave.s[5], wave.s[SCC]) == (2**-24, -2, 0x4200, 1)


def test_an_instruction_of_another_generation_is_refused():
    with pytest.raises(UnsupportedError, match="unknown instruction s_add_f32 for gfx1100"):
        Bench("stepper", target="gfx1100").run("s_add_f32 s0, s1, s2")


def test_each_operand_has_its_own_bank_of_registers(cdna5):
    cdna5.v[[1, 257, 513, 769]] = np.uint32([2, 3, 5, 7])[:, None]
    cdna5.run("""
        s_set_vgpr_msb 0x79
        v_mad_u32_u24 v0, v1, v1, v1
        s_set_vgpr_msb 0x7900
        v_mov_b32 v2, v1
    """)
    assert (cdna5.v[256, 0], cdna5.v[0, 0], cdna5.v[2, 0]) == (3 * 5 + 7, POISON, 2)


def test_scale_offset_counts_signed_elements_but_not_the_constant(cdna5):
    data = np.arange(256, dtype=np.uint32)
    cdna5.set_pair(0, cdna5.map(data) + 512)
    cdna5.v[1] = LANES - 8
    cdna5.run("global_load_b64 v[2:3], v1, s[0:1] offset:4 scale_offset")
    assert list(cdna5.v[2]) == [128 + 2 * (lane - 8) + 1 for lane in range(32)]


@pytest.mark.parametrize(
    ("name", "dtype", "choice", "owner", "byte"),
    [
        ("fp8", ml_dtypes.float8_e4m3fn, 0, lambda n: n % 16, lambda n: 0),
        ("fp8", ml_dtypes.float8_e4m3fn, 1, lambda n: n % 16 + 16, lambda n: 0),
        ("fp8", ml_dtypes.float8_e4m3fn, 4, lambda n: n % 16, lambda n: 1),
        ("fp8", ml_dtypes.float8_e4m3fn, 8, lambda n: n % 16, lambda n: n // 16),
        ("fp8", ml_dtypes.float8_e4m3fn, 9, lambda n: n % 16, lambda n: 2 + n // 16),
        ("fp8", ml_dtypes.float8_e4m3fn, 10, lambda n: n % 16 + 16, lambda n: n // 16),
        ("fp8", ml_dtypes.float8_e4m3fn, 11, lambda n: n % 16 + 16, lambda n: 2 + n // 16),
        ("fp4", ml_dtypes.float4_e2m1fn, 0, lambda n: n % 16, lambda n: n // 16),
        ("fp4", ml_dtypes.float4_e2m1fn, 1, lambda n: n % 16 + 16, lambda n: n // 16),
    ],
)
def test_cvt_scale_takes_its_scale_from_one_half_of_the_wave(cdna5, name, dtype, choice, owner, byte):
    rng = np.random.default_rng(0)
    values, scales = rng.uniform(1, 6, (32, 8)).astype(dtype), rng.permutation(128).reshape(32, 4).astype(np.uint8) + 60
    words = as_words(values.view(np.uint8), ml_dtypes.finfo(dtype).bits)
    cdna5.v[10 : 10 + len(words)], cdna5.v[20] = words, scales.view(np.uint32)[:, 0]
    cdna5.run(f"v_cvt_scale_pk8_f32_{name} v[0:7], v[10:{9 + len(words)}], v20 scale_sel:{choice}")
    factors = [2.0 ** (int(scales[owner(lane), byte(lane)]) - 127) for lane in range(32)]
    np.testing.assert_array_equal(cdna5.v[:8].view(np.float32), values.astype(np.float64).T * factors)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("v_cvt_scale_pk8_f32_fp8 v[0:7], v[10:11], v20 scale_sel:12", "scale_sel:12 is reserved"),
        ("v_mul_lo_u16 v0, v1, v2 clamp", "unknown modifier clamp"),
    ],
)
def test_what_the_sources_leave_open_is_refused(text, named):
    with pytest.raises(UnsupportedError, match=named):
        Bench("stepper", target="gfx1250").run(text)


def test_a_transposing_load_gives_each_lane_a_column(cdna5):
    cdna5.lds.view(np.uint16)[:256] = np.arange(256)
    cdna5.v[1] = 16 * LANES
    cdna5.run("ds_load_tr16_b128 v[4:7], v1")
    expected = np.arange(256).reshape(4, 8, 8).transpose(0, 2, 1).reshape(32, 8)
    np.testing.assert_array_equal(cdna5.v[4:8].T.copy().view(np.uint16), expected)


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_dot_products_match_the_captures(executor, target):
    lines = reference_file(f"hardware_captures/{target}_dot_products.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if row["instruction"].startswith("v_dot")]
    assert rows
    wave = Bench(executor, target=target)
    for row in rows:
        for register, key in enumerate("abc", 1):
            wave.put(register, int("".join(reversed(row[key].split())), 16), np.uint32)
        wave.run(f"{row['instruction']} v0, v1, v2, v3")
        assert {hex(word) for word in wave.v[0]} == {hex(int(row["d"], 16))}, row


@pytest.mark.parametrize(("target", "expected"), [("gfx1100", 0x425C0001), ("gfx1201", 0x425C0000)])
def test_only_rdna3_adds_small_integers_inexactly(executor, target, expected):
    wave = Bench(executor, target=target)
    wave.v[1:3] = np.float16([[3, 8], [8, 4]]).view(np.uint32)
    wave.run("v_dot2_f32_f16 v0, v1, v2, -1.0")
    assert set(wave.v[0]) == {expected}


def test_the_old_wait_of_rdna4_ignores_its_operand_and_waits_for_everything():
    statement, target = Statement("s_waitcnt", "lgkmcnt(3)", ()), TARGETS["gfx1201"]
    Bench("native", target=target.name).run(str(statement))
    assert limits_of(statement, target) == {VECTOR: 0, LDS: 0, SCALAR: 0}
