"""Copies that bypass the registers (CDNA4 manual, 10.3; CDNA5 manual, 10.7, 10.8 and 10.11).

Each is followed by its wait. The queue of a wave lies in registers that its code does not name, so these look only
at memory.
"""

import numpy as np

from emu.isa.amdgcn.generations import GFX950
from emu.isa.amdgcn.registers import EXEC, M0
from tests.isa.values.loads_and_stores import OFFSET, PAYLOAD, payload_of, read, scattered, write
from tests.support.numbers import U32
from tests.support.value_tests import value_test


def expect_in_memory(wave, text, expected):
    wave.run(text)
    np.testing.assert_array_equal(wave.lds, expected.lds)
    np.testing.assert_array_equal(wave.now.memory, expected.memory)


@value_test(f"global_load_lds_{PAYLOAD}")
def lanes_land_side_by_side_from_m0(wave, name):
    (kind, _), (_, places) = payload_of(name), scattered(wave, name)
    wave.s[M0] = 256
    expected, stride = wave.copy(), 4 if kind.bits <= 32 else 16
    for lane, place in places.items():
        value = read(wave.now.memory, place, kind)
        write(expected.lds, 256 + OFFSET + stride * lane, U32 if kind.bits < 32 else kind, value)
    expect_in_memory(wave, f"{name} v1, s[4:5] offset:{OFFSET}\ns_waitcnt vmcnt(0)", expected)


@value_test(r"(global|cluster)_load_async_to_lds_b\d+ global_store_async_from_lds_b\d+")
def each_lane_has_both_addresses(wave, name):
    (kind, _), (_, places) = payload_of(name), scattered(wave, name)
    wave.v[4] = 32 * wave.rng.permutation(wave.size)
    expected = wave.copy()
    for lane, place in places.items():
        if "load" in name:
            write(expected.lds, wave.v[4, lane] + OFFSET, kind, read(wave.now.memory, place, kind))
        else:
            write(expected.memory, place, kind, read(wave.lds, wave.v[4, lane] + OFFSET, kind))
    operands = "v4, v1" if "load" in name else "v1, v4"
    expect_in_memory(wave, f"{name} {operands}, s[4:5] offset:{OFFSET}\ns_wait_asynccnt 0", expected)


def describe_tile(wave, address, first=0, lds_address=64):
    """A tile of 4 rows by 6 words, of a tensor with 3 rows and 5 columns left, and 10 words from row to row."""
    wave.s[first : first + 4] = 1, lds_address, address & 0xFFFFFFFF, address >> 32 | 2 << 30
    wave.s[first + 4 : first + 12] = 2 << 16, 5 << 16, 3 << 16, 6 << 16, 4, 10, 0, 0


@value_test("tensor_load_to_lds tensor_store_from_lds")
def a_tile_is_clipped_to_its_tensor(wave, name):
    describe_tile(wave, wave.randomise() + 400)
    wave.set_pair(EXEC, 0)
    expected = wave.copy()
    tile, tensor = (
        expected.lds.view("u4")[16:40].reshape(4, 6),
        expected.memory.view("u4")[100:130].reshape(3, 10)[:, :5],
    )
    if "load" in name:
        tile[:] = np.pad(tensor, [(0, 1), (0, 1)])
    else:
        tensor[:] = tile[:3, :5]
    expect_in_memory(wave, f"{name} s[0:3], s[4:11]\ns_wait_tensorcnt 0", expected)


@value_test("ds_atomic_async_barrier_arrive_b64")
def arrives_after_the_copies_before_it(wave, name):
    wave.set_pair(4, wave.randomise())
    wave.set_pair(EXEC, 1)
    words = wave.lds.view("u4")
    wave.v[1], words[16:18] = 0, (3, 5)
    expected = wave.copy()
    expected.lds[:4], expected.lds.view("u4")[16] = wave.now.memory[:4], 2
    steps = wave.steps(f"global_load_async_to_lds_b32 v1, v1, s[4:5]\n{name} v1 offset:64\ns_wait_asynccnt 0")
    assert [words[16] for _ in steps] == [3, 3, 2]
    np.testing.assert_array_equal(wave.lds, expected.lds)


@value_test("s_waitcnt", on=GFX950)
@value_test("s_wait_(async|tensor)cnt")
def a_wait_lands_all_but_that_many(wave, name):
    start = wave.randomise()
    wave.set_pair(EXEC, 1)
    wave.set_pair(40, start)
    wave.v[1], wave.s[M0] = 0, 0
    describe_tile(wave, start, 0, 0)
    describe_tile(wave, start + 128, 12, 128)
    copies = {
        "s_waitcnt": [f"global_load_lds_dword v1, s[40:41] offset:{offset}" for offset in (0, 128)],
        "s_wait_asynccnt": [f"global_load_async_to_lds_b32 v1, v1, s[40:41] offset:{offset}" for offset in (0, 128)],
        "s_wait_tensorcnt": ["tensor_load_to_lds s[0:3], s[4:11]", "tensor_load_to_lds s[12:15], s[16:23]"],
    }[name]
    waits = [f"{name} vmcnt({count})" if name == "s_waitcnt" else f"{name} {count}" for count in (2, 1, 0)]
    landed = [
        [read(wave.lds, place, U32) == read(wave.now.memory, place, U32) for place in (0, 128)]
        for _ in wave.steps("\n".join(copies + waits))
    ]
    assert landed[2:] == [[False, False], [True, False], [True, True]]
