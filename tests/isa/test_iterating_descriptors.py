"""Tensor descriptors that move a tile several times (CDNA5 manual, 10.11.3.1), against NumPy's slices."""

import numpy as np
import pytest
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import emu
from emu.isa.interface import AccessFault
from tests.support.release import RELEASE
from tests.support.wave import Bench

LOAD = "tensor_load_to_lds s[40:43], s[44:51], s[52:55], s[56:59]"
STORE = "tensor_store_from_lds s[40:43], s[44:51], s[52:55], s[56:59]"
WAIT = "s_wait_tensorcnt 0"
SIGNALS, ITERATES, PADS = 1 << 18, 1 << 19, 1 << 20


def descriptor(address, tile, strides, count, in_memory, in_lds, extents=(99, 99, 99), controls=0):
    """Of 16-bit elements, with the innermost axis first. `in_memory` and `in_lds` are the increments."""
    tile, strides = (*tile, 0, 0), (*strides, 0, 0)
    first = 1, 0, address & 0xFFFFFFFF, address >> 32 | 2 << 30
    sizes = extents[0] << 16, extents[1] << 16, tile[0] << 16, tile[1] | tile[2] << 16
    second = 1 << 16 | ITERATES | controls, *sizes, strides[0], strides[1] << 16, 0
    return np.uint32([*first, *second, extents[2], in_lds, in_memory, (count - 1) << 16, 0, 0, 0, 0])


@pytest.fixture
def wave(executor):
    wave = Bench(executor, target="gfx1250")
    wave.lds[:] = 0
    return wave


@pytest.fixture
def matrix():
    return np.arange(1, 97, dtype=np.uint16).reshape(12, 8)


def lds(wave, *shape):
    return wave.lds.view(np.uint16)[: np.prod(shape)].reshape(shape)


def test_every_third_row_makes_a_tile(wave, matrix):
    wave.s[40:60] = descriptor(wave.map(matrix), (8, 4), (24,), 3, in_memory=8, in_lds=32, extents=(8, 4, 0))
    wave.run(LOAD)
    assert (lds(wave, 96) == 0xFFFF).all()
    wave.run(f"{LOAD}\n{WAIT}")
    np.testing.assert_array_equal(lds(wave, 4, 4, 8), [matrix[0::3], matrix[1::3], matrix[2::3], np.zeros((4, 8))])
    assert not wave.declined


def test_the_gaps_between_tiles_are_left_alone(wave, matrix):
    wave.s[40:60] = descriptor(wave.map(matrix), (8, 2), (8,), 6, in_memory=16, in_lds=20)
    wave.run(f"{LOAD}\n{WAIT}")
    np.testing.assert_array_equal(lds(wave, 6, 20), np.pad(matrix.reshape(6, 16), [(0, 0), (0, 4)]))


def test_a_tile_of_three_dimensions(wave, matrix):
    wave.s[40:60] = descriptor(wave.map(matrix), (4, 2, 3), (8, 32), 2, in_memory=4, in_lds=24)
    wave.run(f"{LOAD}\n{WAIT}")
    np.testing.assert_array_equal(lds(wave, 2, 3, 2, 4), np.split(matrix.reshape(3, 4, 8)[:, :2], 2, axis=2))


def test_each_tile_of_a_store_is_clipped_alike(wave, matrix):
    expected = matrix.copy()
    lds(wave, 3, 4, 8)[:] = tiles = 1000 + np.arange(96).reshape(3, 4, 8)
    expected.reshape(3, 4, 8)[:, :3, :5] = tiles[:, :3, :5]
    wave.s[40:60] = descriptor(wave.map(matrix), (8, 4), (8,), 3, in_memory=32, in_lds=32, extents=(5, 3, 0))
    wave.run(f"{STORE}\n{WAIT}")
    np.testing.assert_array_equal(matrix, expected)


def test_all_the_tiles_arrive_at_the_barrier_once(wave, matrix):
    wave.s[40:60] = descriptor(wave.map(matrix), (8, 1), (8,), 3, in_memory=8, in_lds=8, controls=SIGNALS)
    wave.s[45] |= 256 // 8
    wave.lds.view(np.uint32)[64:66] = 5
    wave.run(f"{LOAD}\n{WAIT}")
    assert wave.lds.view(np.uint32)[64] == 4


@pytest.mark.parametrize(("count", "in_lds", "memory"), [(4, 32, "global memory"), (3, 1024, "shared memory")])
def test_a_tile_beyond_either_memory_is_a_fault(wave, matrix, count, in_lds, memory):
    wave.s[40:60] = descriptor(wave.map(matrix), (8, 4), (8,), count, 32, in_lds, extents=(8, 12, 0))
    with pytest.raises(AccessFault, match=memory):
        wave.run(LOAD)


@pytest.mark.parametrize(
    ("tile", "controls", "message"), [((8,), 0, "two or three dimensions"), ((8, 2), PADS, "where the padding goes")]
)
def test_what_the_manual_leaves_open_is_refused(wave, matrix, tile, controls, message):
    wave.s[40:60] = descriptor(wave.map(matrix), tile, (8,), 2, 16, 16, controls=controls)
    with pytest.raises(emu.UnsupportedError, match=message):
        wave.run(LOAD)


@gluon.jit
def read_second_tile(words, x, out, TEXT: gl.constexpr, CONSTRAINTS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [1], [0])
    tiles = gl.allocate_shared_memory(gl.int16, [2, 32], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    gl.inline_asm_elementwise(TEXT, CONSTRAINTS, [words, x], gl.int32, False, 1)
    gl.store(out + gl.arange(0, 32, layout), tiles.index(1).load(layout))


def launch(matrix, wait):
    """Triton's own descriptors never iterate, so this one is fetched from a tensor and given its address."""
    text = f"""s_load_b512 s[40:55], $1, 0
        s_load_b128 s[56:59], $1, 64
        s_wait_kmcnt 0
        s_or_b64 s[42:43], s[42:43], $2
        {LOAD}
        {wait}"""
    constraints = ",".join(["=&s,s,s,~{scc},~{memory}", *(f"~{{s{number}}}" for number in range(40, 60))])
    words, out = descriptor(0, (8, 4), (16,), 2, in_memory=8, in_lds=32), np.zeros(32, np.int16)
    read_second_tile[(1,)](words, matrix.view(np.int16), out, text, constraints, num_warps=1)
    return out.reshape(4, 8)


@pytest.mark.skipif(RELEASE < (3, 9), reason="older assemblers lack a few instructions")
def test_the_checks_see_every_tile(matrix):
    with emu.device("gfx1250", check="race,wait,init") as gpu:
        np.testing.assert_array_equal(launch(matrix, WAIT), matrix[1:8:2])
        assert not gpu.launches[-1].findings
        with pytest.warns(emu.FindingWarning):
            launch(matrix, "")
    assert {finding.check for finding in gpu.launches[-1].findings} == {"wait"}
