"""What gfx950 adds, and loads straight into LDS."""

import ml_dtypes
import numpy as np
import pytest

from emu.isa import matrix_instructions, mma
from emu.isa.amdgcn.registers import EXEC, M0
from emu.isa.interface import POISON, AccessFault
from emu.layouts import matrix_operand
from tests.support.wave import LANES, Bench, as_words

FP8, FP6, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float6_e2m3fn, ml_dtypes.float4_e2m1fn


@pytest.fixture
def wave(executor):
    return Bench(executor, target="gfx950")


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("v_bitop3_b32 v0, v1, v2, v3 bitop3:0xca", (0xFF00, 0x1234, 0xABCD), 0x12CD),  # the first chooses
        ("v_cvt_pk_bf16_f32 v0, v1, v2", (0x3F808000, 0x3F818000), 0x3F823F80),  # ties to even, not cut
        ("v_maximum3_f32 v0, v1, v2, v3", (0, 0x7FC00001, 0x3F800000), 0x7FC00001),
        ("v_ashr_pk_i8_i32 v0, v1, v2, 4", (0xFFFFFFE0, 0x10000), POISON & 0xFFFF0000 | 0x7FFE),
        (
            "v_cvt_scalef32_pk_fp8_f32 v0, v1, -v1, v3 op_sel:[0,0,0,1]",
            (0x41000000, 0, 0x40700000),
            0xC8480000 | POISON & 0xFFFF,
        ),
        ("v_cvt_scalef32_pk_fp4_f16 v0, v1, 0.5 op_sel:[0,0,1,0]", (0xD0003C00,), POISON & 0xFFFF00FF | 0xF400),
        ("v_cvt_scalef32_pk_bf16_fp4 v0, v1, 4.0 op_sel:[0,1,0]", (0x00B10000,), 0xC0C04000),
        ("v_cvt_scalef32_f32_bf8 v0, v1, 2.0 op_sel:[1,1,0]", (0x3C000000,), 0x40000000),
        ("v_cvt_sr_fp8_f32 v0, v1, v2", (0x3F840000, 0xC0000000), POISON & 0xFFFFFF00 | 0x39),
        ("v_cvt_sr_fp8_f32 v0, v1, v2", (0x3F840000, 0xBFFFF000), POISON & 0xFFFFFF00 | 0x38),
    ],
)
def test_result(wave, text, inputs, expected):
    for register, value in enumerate(inputs, 1):
        wave.put(register, value, np.uint32)
    wave.run(text)
    assert {hex(word) for word in wave.v[0]} == {hex(expected)}


def test_fp6_conversions_interleave_and_round(wave):
    values = np.random.default_rng(0).uniform(-14, 14, (64, 32)).astype(np.float32)
    wave.v[10:26], wave.v[30:46] = values.T[0::2].view(np.uint32), values.T[1::2].view(np.uint32)
    wave.run("""
        v_cvt_scalef32_2xpk16_fp6_f32 v[0:5], v[10:25], v[30:45], 2.0
        v_cvt_scalef32_pk32_f32_fp6 v[50:81], v[0:5], 4.0
    """)
    narrow = (values / 2).astype(FP6)
    np.testing.assert_array_equal(wave.v[0:6], as_words(narrow.view(np.uint8), 6))
    np.testing.assert_array_equal(wave.v[50:82].view(np.float32).T, narrow.astype(np.float32) * 4)


@pytest.mark.parametrize("distance", [16, 32])
def test_lane_swap(wave, distance):
    wave.put(0, LANES)
    wave.put(1, LANES + 100)
    wave.run(f"v_permlane{distance}_swap_b32 v0, v1")
    rows = np.stack([LANES, LANES + 100]).reshape(2, -1, 2, distance)
    np.testing.assert_array_equal(wave.v[:2], rows.transpose(2, 1, 0, 3).reshape(2, 64))


@pytest.mark.parametrize(("total", "size"), [(64, 16), (64, 8), (64, 4), (96, 6)])
def test_transposing_read_gives_each_lane_a_column(wave, total, size):
    count = total // size
    tiles = np.random.default_rng(0).integers(0, 1 << size, (4, count, 16))
    wave.lds.view(np.uint32)[:256].reshape(64, 4)[:, : total // 32] = as_words(tiles.reshape(64, count), size).T
    wave.put(0, LANES * 16)
    wave.run(f"ds_read_b{total}_tr_b{size} v[2:{1 + total // 32}], v0")
    np.testing.assert_array_equal(wave.v[2 : 2 + total // 32], as_words(tiles.swapaxes(1, 2).reshape(64, count), size))


@pytest.mark.parametrize("name", ["v_mfma_scale_f32_16x16x128_f8f6f4", "v_mfma_scale_f32_32x32x64_f8f6f4"])
@pytest.mark.parametrize(("types", "controls"), [((FP8, FP4), "blgp:4"), ((FP4, FP6), "cbsz:4 blgp:2")])
def test_scaled_product_on_registers(wave, name, types, controls):
    form, rng = matrix_instructions("gfx950")[name], np.random.default_rng(0)
    a, b = (
        rng.standard_normal((form.m, form.k)).astype(types[0]),
        rng.standard_normal((form.k, form.n)).astype(types[1]),
    )
    scales = (
        rng.integers(110, 140, (form.m, form.k // 32), np.uint8),
        rng.integers(110, 140, (form.k // 32, form.n), np.uint8),
    )
    text = []
    for first, key, tile in zip((20, 30, 40, 41), ("A", "B", "scale_a", "scale_b"), (a, b, *scales), strict=True):
        layout = matrix_operand("gfx950", name, key, tile.dtype if key in "AB" else None)
        item = (32 * layout.register + layout.low_bit) // layout.bit_width
        codes = np.zeros((64, item.max() + 1), int)
        codes[layout.lane, item] = tile.view(np.uint8)
        words = as_words(codes, layout.bit_width) << {"scale_a": 8, "scale_b": 16}.get(key, 0)
        wave.v[first : first + len(words)] = words
        text.append(f"v[{first}:{first + len(words) - 1}]")
    result = matrix_operand("gfx950", name, "D")
    operands = f"v[0:{result.register.max()}], {text[0]}, {text[1]}, 1.0, {text[2]}, {text[3]}"
    wave.run(f"{name} {operands} op_sel:[1,0,0] op_sel_hi:[0,1,0] {controls}")
    expected = mma("gfx950", name, a, b, np.ones((form.m, form.n), np.float32), *scales)
    np.testing.assert_array_equal(wave.v[result.register, result.lane][0].view(np.float32), expected)


@pytest.fixture
def copying(wave):
    wave.set_pair(4, wave.map(np.arange(1, 1025, dtype=np.uint32)))
    wave.s[6:8], wave.s[M0] = (0x7FFFFFFE, 0x27000), 0
    wave.put(0, LANES * 16)
    wave.lds[:] = 0
    return wave


def test_copy_poisons_at_issue_and_lands_at_its_wait(copying):
    copying.run("""
        buffer_load_dwordx4 v0, s[4:7], 0 offen lds
        s_mov_b32 m0, 2048
        global_load_lds_dword v0, s[4:5] offset:4
        global_load_dword v9, v0, s[4:5]
        s_waitcnt vmcnt(3)
        ds_read_b32 v1, v0
        s_waitcnt vmcnt(2) lgkmcnt(0)
        ds_read_b32 v2, v0
        ds_read_b32 v3, v0 offset:2052
        s_waitcnt vmcnt(1)
    """)
    assert copying.v[1:4, 1].tolist() == [POISON, 5, POISON]
    words = copying.lds.view(np.uint32)
    assert (list(words[:256]), list(words[513:577])) == (list(range(1, 257)), list(range(2, 258, 4)))
    assert not copying.declined


def test_masked_lanes_of_a_copy(copying):
    copying.v[0, 1] = 0x80000000
    copying.lds[:] = 0xFF
    copying.set_pair(EXEC, 0b1011)
    copying.run("""
        buffer_load_dwordx3 v0, s[4:7], 0 offen lds
        s_mov_b32 m0, 0x7fffffff
        global_load_lds_dword v0, s[4:5]
        s_waitcnt vmcnt(0)
    """)
    assert copying.lds.view(np.int32)[:16].reshape(4, 4).tolist() == [
        [1, 2, 3, -1],
        [0, 0, 0, -1],
        [-1] * 4,
        [13, 14, 15, -1],
    ]


def test_full_queue_lands_its_oldest_copy(copying):
    later = "s_mov_b32 m0, 1024\n" + "buffer_load_dword v0, s[4:7], 0 offen lds\n" * 64
    copying.run("buffer_load_dword v0, s[4:7], 0 offen lds\n" + later)
    assert list(copying.lds.view(np.uint32)[[1, 257]]) == [5, POISON]


def test_copy_past_the_end_of_lds_is_a_fault(copying):
    with pytest.raises(AccessFault, match="at 0x1000 in shared memory"):
        copying.run("s_mov_b32 m0, 4000\nbuffer_load_dword v0, s[4:7], 0 offen lds")
