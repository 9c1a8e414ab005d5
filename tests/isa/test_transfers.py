"""gfx1250's asynchronous copies, tensor DMA and LDS barriers. Descriptors follow the CDNA5 manual, 10.11.4."""

import numpy as np
import pytest

from emu.isa.amdgcn.registers import EXEC
from emu.isa.interface import POISON, AccessFault
from tests.support.wave import Bench

LANES = np.arange(32, dtype=np.uint32)
LOAD = "tensor_load_to_lds s[0:3], s[4:11], s[12:15], s[16:19]"
STORE = "tensor_store_from_lds s[0:3], s[4:11], s[12:15], s[16:19]"
WAIT = "s_wait_tensorcnt 0"


@pytest.fixture
def wave(executor):
    return Bench(executor, target="gfx1250")


@pytest.fixture
def matrix():
    return np.arange(1, 121, dtype=np.uint32).reshape(10, 12)


def describe(wave, address, extent, tile, controls=0, rows=None, barrier=0):
    """Of a matrix of words with 12 to a row. `extent` and `tile` are rows by columns."""
    gathers = 0 if rows is None else 1 << 31
    wave.s[:4] = 1 | gathers, 0, address & 0xFFFFFFFF, address >> 32 | 2 << 30
    wave.s[4:12] = 2 << 16 | controls, barrier // 8 | extent[1] << 16, extent[0] << 16, tile[1] << 16, tile[0], 12, 0, 0
    wave.s[12:20] = np.uint16([*(rows or ()), *[0] * 16][:16]).view(np.uint32)


def test_a_load_lands_at_its_wait_and_in_order(wave):
    data = np.arange(64, dtype=np.uint32)
    wave.set_pair(0, wave.map(data))
    wave.v[1], wave.lds[:] = 4 * LANES, 0
    wave.run("""
        global_load_async_to_lds_b32 v1, v1, s[0:1]
        global_load_async_to_lds_b32 v1, v1, s[0:1] offset:128
        s_wait_asynccnt 1
    """)
    assert list(wave.lds.view(np.uint32)[:65]) == [*range(32), *[POISON] * 32, 0]


def test_a_store_reads_lds_when_it_lands(wave):
    data = np.zeros(32, np.uint32)
    wave.set_pair(0, wave.map(data))
    wave.v[1], wave.v[2], wave.lds[:], wave.s[EXEC] = 4 * LANES, 9, 0, 0xFFFF
    wave.run("""
        global_store_async_from_lds_b32 v1, v1, s[0:1]
        ds_store_b32 v1, v2
        s_wait_asynccnt 0
    """)
    assert list(data) == [9] * 16 + [0] * 16


def test_a_tile_is_poison_until_it_is_waited_for(wave, matrix):
    describe(wave, wave.map(matrix), (10, 12), (2, 4))
    wave.run(f"{LOAD}\ns_wait_tensorcnt 1")
    assert np.isnan(wave.lds.view(np.float32)[:8]).all()


def test_what_lies_beyond_the_tensor_loads_as_zeros(wave, matrix):
    describe(wave, wave.map(matrix) + 4 * (12 * 7 + 9), (3, 3), (4, 8))
    wave.run(f"{LOAD}\n{WAIT}")
    np.testing.assert_array_equal(wave.lds.view(np.uint32)[:32].reshape(4, 8), np.pad(matrix[7:, 9:], [(0, 1), (0, 5)]))


def test_padding_follows_bytes_and_not_rows(wave, matrix):
    # After every four words, two are skipped. A row has six.
    describe(wave, wave.map(matrix), (10, 12), (2, 6), controls=1 << 20 | 1 << 22 | 1 << 25)
    wave.lds[:] = 0
    wave.run(f"{LOAD}\n{WAIT}")
    assert list(wave.lds.view(np.uint32)[:18]) == [1, 2, 3, 4, 0, 0, 5, 6, 13, 14, 0, 0, 15, 16, 17, 18, 0, 0]


def test_a_store_is_clipped(wave, matrix):
    expected = matrix.copy()
    expected[8:, 9:] = np.arange(16).reshape(4, 4)[:2, :3]
    describe(wave, wave.map(matrix) + 4 * (12 * 8 + 9), (2, 3), (4, 4))
    wave.lds.view(np.uint32)[:16] = np.arange(16)
    wave.run(f"{STORE}\n{WAIT}")
    np.testing.assert_array_equal(matrix, expected)


def test_gather_and_scatter_take_a_list_of_rows(wave, matrix):
    out = np.zeros_like(matrix)
    describe(wave, wave.map(matrix), (10, 12), (4, 2), rows=[7, 0, 7, 10])
    wave.run(f"{LOAD}\n{WAIT}")
    assert list(wave.lds.view(np.uint32)[:8]) == [85, 86, 1, 2, 85, 86, 0, 0]
    describe(wave, wave.map(out), (10, 12), (3, 2), rows=[3, 1, 11])
    wave.run(f"{STORE}\n{WAIT}")
    assert (list(out[3, :2]), list(out[1, :2]), np.count_nonzero(out)) == ([85, 86], [1, 2], 4)


def test_a_descriptor_that_overstates_its_tensor_is_a_fault(wave, matrix):
    describe(wave, wave.map(matrix), (11, 12), (11, 12))
    with pytest.raises(AccessFault, match="load of 48 bytes"):
        wave.run(LOAD)


def test_an_lds_barrier_changes_phase_after_its_count(wave):
    wave.lds.view(np.uint32)[:2], wave.s[EXEC] = (2, 2), 1
    wave.v[1:4] = np.uint32([0, 1, 0])[:, None]
    states = []
    for _ in range(6):
        wave.run("ds_atomic_barrier_arrive_rtn_b64 v[4:5], v1, v[2:3]")
        states.append(divmod(int(wave.lds.view(np.uint32)[0]), 1 << 29))
    assert states == [(0, 1), (0, 0), (7, 2), (7, 1), (7, 0), (6, 2)]


def test_a_sleep_lets_a_transfer_arrive_at_its_barrier(wave, matrix):
    describe(wave, wave.map(matrix), (10, 12), (1, 2), controls=1 << 18, barrier=64)
    words = wave.lds.view(np.uint32)
    words[16:18] = 1
    wave.run(f"{LOAD}\ns_sleep 1")
    assert (list(words[:2]), words[16]) == ([1, 2], 0)
