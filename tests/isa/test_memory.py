"""Loads, stores and atomics against plain Python, one lane at a time."""

import numpy as np
import pytest

from emu.isa.amdgcn.registers import EXEC, LDS_APERTURE, SCRATCH_APERTURE
from emu.isa.interface import POISON, AccessFault, InstructionFault
from tests.support.wave import LANES, Bench

SIZE = 2048
# Mnemonic endings for vector memory and LDS, bytes, and whether a load extends the sign.
LOADS = [("ubyte", "u8", 1, False), ("sbyte", "i8", 1, True), ("ushort", "u16", 2, False), ("sshort", "i16", 2, True)]
WORDS = [("dword", "b32", 4), ("dwordx2", "b64", 8), ("dwordx3", "b96", 12), ("dwordx4", "b128", 16)]
SEGMENTS = {
    "buffer": "buffer_{verb}_{name} {data}, v0, s[4:7], 0 offen offset:16",
    "global with base": "global_{verb}_{name} {before}v0{after}, s[4:5] offset:16",
    "global": "global_{verb}_{name} {before}v[2:3]{after}, off offset:-16",
    "flat": "flat_{verb}_{name} {before}v[4:5]{after} offset:16",
    "lds": "ds_{lds_verb}_{lds_name} {before}v0{after} offset:16",
}


@pytest.fixture
def wave(executor):
    return Bench(executor)


def point_at(wave, memory, offsets):
    start = wave.map(memory)
    wave.set_pair(4, start)
    wave.s[6:8] = 0x7FFFFFFE, 0x27000
    wave.put(0, offsets, np.uint32)
    wave.put(2, start + np.asarray(offsets, np.uint64) + 32)
    wave.put(4, start + np.asarray(offsets, np.uint64))


def set_up(wave, segment, size, pattern):
    rng = np.random.default_rng(size)
    memory = wave.lds[:SIZE] if segment == "lds" else np.empty(SIZE, np.uint8)
    memory[:] = rng.integers(0, 256, SIZE)
    offsets = LANES * size if pattern == "dense" else rng.permutation(100)[:64] * 19
    active = [lane for lane in range(64) if pattern != "masked" or lane % 3]
    point_at(wave, memory, [offset if lane in active else 1 << 30 for lane, offset in enumerate(offsets)])
    wave.set_pair(EXEC, sum(1 << lane for lane in active))
    return memory, {lane: int(offsets[lane]) + 16 for lane in active}


def transfer(wave, segment, is_load, name, lds_name, size):
    data = f"v[10:{10 + (size - 1) // 4}]"
    wave.run(
        SEGMENTS[segment].format(
            verb="load" if is_load else "store",
            lds_verb="read" if is_load else "write",
            name=name,
            lds_name=lds_name,
            data=data,
            before=f"{data}, " if is_load else "",
            after="" if is_load else f", {data}",
        )
    )
    assert not wave.declined


@pytest.mark.parametrize("pattern", ["dense", "scattered", "masked"])
@pytest.mark.parametrize("segment", SEGMENTS)
@pytest.mark.parametrize(("name", "lds_name", "size", "is_signed"), LOADS + [(*row, False) for row in WORDS])
def test_load(wave, segment, pattern, name, lds_name, size, is_signed):
    memory, places = set_up(wave, segment, size, pattern)
    expected = wave.v[10:15].copy()
    for lane, start in places.items():
        value = int.from_bytes(memory[start : start + size].tobytes(), "little", signed=is_signed)
        for word in range((size + 3) // 4):
            expected[word, lane] = value >> 32 * word & 0xFFFFFFFF
    transfer(wave, segment, True, name, lds_name, size)
    np.testing.assert_array_equal(wave.v[10:15], expected)


@pytest.mark.parametrize("pattern", ["dense", "scattered", "masked"])
@pytest.mark.parametrize("segment", SEGMENTS)
@pytest.mark.parametrize(
    ("name", "lds_name", "size"), [("byte", "b8", 1), ("short", "b16", 2), ("short_d16_hi", "b16_d16_hi", 2), *WORDS]
)
def test_store(wave, segment, pattern, name, lds_name, size):
    memory, places = set_up(wave, segment, size, pattern)
    wave.v[10:14] = np.random.default_rng(0).integers(0, 1 << 32, (4, 64))
    expected = memory.copy()
    for lane, start in places.items():
        expected[start : start + size] = list(wave.v[10:14, lane].tobytes()[2 * ("hi" in name) :][:size])
    transfer(wave, segment, False, name, lds_name, size)
    np.testing.assert_array_equal(memory, expected)


def test_lds_pairs_use_strides(wave):
    wave.lds.view(np.uint32)[:] = np.arange(1024)
    wave.put(0, LANES * 8)
    wave.run("""
        ds_read2st64_b32 v[2:3], v0 offset0:1 offset1:3
        ds_read2_b64 v[4:7], v0 offset1:5
        ds_write2_b32 v0, v3, v2 offset0:200 offset1:201
    """)
    np.testing.assert_array_equal(wave.v[2:8], 2 * LANES + np.array([64, 192, 0, 1, 10, 11])[:, None])
    assert list(wave.lds.view(np.uint32)[200:204]) == [192, 64, 194, 66]


def test_scratch_is_private_to_each_lane(wave):
    wave.put(0, LANES)
    wave.put(2, SCRATCH_APERTURE + 12, np.uint64)
    wave.run("""
        s_mov_b32 s0, 8
        scratch_store_dword off, v0, s0 offset:4
        scratch_load_dwordx2 v[4:5], off, off offset:8
        flat_load_dword v6, v[2:3]
    """)
    np.testing.assert_array_equal(wave.v[4:7], [[POISON] * 64, LANES, LANES])


def test_one_instruction_reaches_several_tensors_and_lds(wave):
    first, second = np.full(1, 11, np.uint32), np.full(1, 22, np.uint32)
    wave.lds.view(np.uint32)[2] = 33
    wave.put(0, [wave.map(first), wave.map(second)], np.uint64)
    wave.put(2, [wave.map(first), LDS_APERTURE + 8], np.uint64)
    wave.run("global_load_dword v4, v[0:1], off")
    assert not wave.declined
    wave.run("flat_load_dword v5, v[2:3]")
    assert wave.v[4:6, :4].tolist() == [[11, 22, 11, 22], [11, 33, 11, 33]]


def test_buffer_range_check_gives_zeros_word_by_word(wave):
    memory = np.arange(1, 9, dtype=np.uint32)
    point_at(wave, memory, [0, 16, 32, 0x80000000])
    wave.s[6] = 24
    wave.run("buffer_load_dwordx4 v[10:13], v0, s[4:7], 0 offen\nbuffer_store_dwordx4 v[20:23], v0, s[4:7], 0 offen")
    assert wave.v[10:14, :4].T.tolist() == [[1, 2, 3, 4], [5, 6, 0, 0], [0] * 4, [0] * 4]
    assert list(memory) == [POISON] * 6 + [7, 8]


@pytest.mark.parametrize("segment", SEGMENTS)
@pytest.mark.parametrize("is_load", [True, False])
def test_one_byte_too_far_is_a_fault_that_changes_nothing(wave, segment, is_load):
    memory = wave.lds if segment == "lds" else np.zeros(4096, np.uint8)
    before = memory.copy()
    point_at(wave, memory, np.where(LANES == 37, 4096 - 16 - 7, 0))
    wave.put(10, 123, np.uint64)
    with pytest.raises(AccessFault) as caught:
        transfer(wave, segment, is_load, "dwordx2", "b64", 8)
    assert caught.value.lane == 37
    assert (memory == before).all() and (wave.v[10] == 123).all()


def test_scalar_load_may_be_widened_but_not_used_past_the_end(wave):
    wave.set_pair(4, wave.map(np.array([1, 2, 3], np.uint32)))
    wave.run("s_load_dwordx4 s[8:11], s[4:5], 0x0\ns_add_u32 s11, s9, s10")
    assert list(wave.s[8:12]) == [1, 2, 3, 5]
    assert not wave.declined
    with pytest.raises(AccessFault):
        wave.run("s_load_dwordx4 s[8:11], s[4:5], 0x0\ns_add_u32 s0, s9, s11")


MASK = 0xFFFFFFFF


@pytest.mark.parametrize(
    ("name", "lds_name", "model"),
    [
        ("add", "add_rtn_u32", lambda old, x: old + x & MASK),
        ("sub", "sub_rtn_u32", lambda old, x: old - x & MASK),
        ("swap", "wrxchg_rtn_b32", lambda old, x: x),
        ("xor", "xor_rtn_b32", lambda old, x: old ^ x),
        ("umax", "max_rtn_u32", max),
        ("smin", "min_rtn_i32", lambda old, x: min(old, x, key=lambda value: value ^ 1 << 31)),
        ("inc", "inc_rtn_u32", lambda old, x: 0 if old >= x else old + 1),
        ("dec", "dec_rtn_u32", lambda old, x: x if old == 0 or old > x else old - 1),
    ],
)
@pytest.mark.parametrize("segment", ["buffer", "global", "flat", "lds"])
def test_atomics_apply_lane_by_lane(wave, segment, name, lds_name, model):
    rng = np.random.default_rng(1)
    memory = wave.lds[:16].view(np.uint32) if segment == "lds" else np.empty(4, np.uint32)
    memory[:], cells, values = rng.integers(0, 1 << 32, 4), rng.integers(0, 4, 64), rng.integers(0, 1 << 32, 64)
    expected, found = memory.tolist(), []
    for cell, value in zip(cells, values.tolist(), strict=True):
        found.append(expected[cell])
        expected[cell] = model(expected[cell], value)
    point_at(wave, memory, 4 * cells)
    wave.put(10, values, np.uint32)
    wave.run(
        {
            "buffer": f"buffer_atomic_{name} v10, v0, s[4:7], 0 offen sc0",
            "global": f"global_atomic_{name} v10, v0, v10, s[4:5] sc0",
            "flat": f"flat_atomic_{name} v10, v[4:5], v10 sc0",
            "lds": f"ds_{lds_name} v10, v0, v10",
        }[segment]
    )
    assert (memory.tolist(), wave.v[10].tolist()) == (expected, found)


def test_only_the_first_compare_and_swap_wins(wave):
    memory = np.array([5 << 32], np.uint64)
    point_at(wave, memory, 0)
    wave.put(10, LANES + 100, np.uint64)
    wave.put(12, 5 << 32, np.uint64)
    wave.run("global_atomic_cmpswap_x2 v[20:21], v0, v[10:13], s[4:5] sc0")
    assert (memory[0], list(wave.get(20, np.uint64))) == (100, [5 << 32] + [100] * 63)


def test_packed_atomic_may_straddle_the_end_only_to_add_zero(wave):
    memory = np.zeros(3, np.float16)
    point_at(wave, memory, 4)
    wave.run("v_mov_b32 v10, 0x3c00\nglobal_atomic_pk_add_f16 v0, v10, s[4:5]")
    assert list(memory) == [0, 0, 64]
    with pytest.raises(AccessFault):
        wave.run("v_mov_b32 v10, 0x3c000000\nglobal_atomic_pk_add_f16 v0, v10, s[4:5]")


def test_misaligned_atomic_is_a_fault(wave):
    point_at(wave, np.zeros(4, np.uint32), 2)
    with pytest.raises(InstructionFault, match="not a multiple of 4"):
        wave.run("global_atomic_add v0, v10, s[4:5]")
