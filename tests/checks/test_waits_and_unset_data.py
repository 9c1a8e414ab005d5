"""Missing waits, unset data and missed barriers. Inline assembly makes the faults that the compiler never would."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.cdna4 import async_copy
from triton.experimental.gluon.language.amd.gfx1250 import tdm

import emu
from tests.support.findings import summary
from tests.support.release import RELEASE

PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
ROW = gl.constexpr(gl.BlockedLayout([1], [64], [4], [0]))
needs_3_9 = pytest.mark.skipif(RELEASE < (3, 9), reason="earlier releases place these barriers and waits otherwise")


def ones(count):
    return np.ones(count, np.float32)


@gluon.jit
def copy_two(x, out, LEFT: gl.constexpr):
    i, ring = gl.arange(0, 256, ROW), gl.allocate_shared_memory(gl.float32, [2, 256], PLAIN)
    for slot in gl.static_range(2):
        async_copy.buffer_load_to_shared(ring.index(slot), x, 256 * slot + i)  # copy
        async_copy.commit_group()
    async_copy.wait_group(LEFT)
    gl.store(out + i, async_copy.load_shared_relaxed(ring.index(1), ROW))  # read
    async_copy.wait_group(0)


def test_a_copy_must_be_waited_for(findings, executor):
    assert not findings(lambda: copy_two[(1,)](ones(512), ones(256), 0), "gfx950")
    (finding,) = findings(lambda: copy_two[(1,)](ones(512), ones(256), 1), "gfx950")
    assert (summary([finding]), finding.place) == ({("wait", "copy", "read")}, "LDS byte 1024")


@gluon.jit
def relay(x, out, LOADS_LEFT: gl.constexpr, STORES_LEFT: gl.constexpr):
    SHARED: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    buffer = gl.allocate_shared_memory(gl.float32, [4, 32], SHARED)
    tdm.async_load(tdm.make_tensor_descriptor(x, (4, 32), (32, 1), (4, 32), SHARED), [0, 0], buffer)  # load
    tdm.async_wait(LOADS_LEFT)
    values = buffer.load(gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))  # read
    tdm.async_wait(0)
    buffer.store(values + 1)
    tdm.async_store(tdm.make_tensor_descriptor(out, (4, 32), (32, 1), (4, 32), SHARED), [0, 0], buffer)  # store
    tdm.async_wait(STORES_LEFT)
    buffer.store(values)  # refill
    tdm.async_wait(0)


@needs_3_9
@pytest.mark.parametrize(
    ("left", "expected"),
    [((0, 0), set()), ((1, 0), {("wait", "load", "read")}), ((0, 1), {("wait", "refill", "store")})],
)
def test_tensor_dma_must_be_waited_for_in_both_directions(findings, left, expected):
    assert summary(findings(lambda: relay[(1,)](ones(128), ones(128), *left), "gfx1250")) == expected


@triton.jit
def with_assembly(x, out, TEXT: tl.constexpr):
    i = tl.arange(0, 128)
    tl.store(out + i, tl.inline_asm_elementwise(TEXT, "=&v,v,~{v9}", [x + i], tl.int32, False, 1))  # assembly


def assembled(findings, text, target="gfx942"):
    waves = 2 if target == "gfx942" else 4
    return findings(
        lambda: with_assembly[(1,)](np.ones(128, np.int32), np.ones(128, np.int32), text, num_warps=waves), target
    )


@pytest.mark.parametrize(
    ("target", "load", "wait"),
    [
        ("gfx942", "global_load_dword", "s_waitcnt vmcnt({})"),
        ("gfx1100", "global_load_b32", "s_waitcnt vmcnt({})"),
        ("gfx1201", "global_load_b32", "s_wait_loadcnt {}"),
    ],
)
def test_a_register_must_be_waited_for(findings, target, load, wait):
    def run(left):
        return assembled(
            findings,
            f"{load} v9, $1, off\n{load} $0, $1, off\n{wait.format(left)}\nv_mov_b32 v9, v9\n{wait.format(0)}",
            target,
        )

    (finding,) = run(2)
    assert (finding.check, finding.place, run(1)) == ("wait", "register v9", ())


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ("v_mov_b32 $0, v9", True),
        ("v_and_b32 $0, 0x100, v9", True),
        ("v_max_f32 $0, 1.0, v9", True),  # which hides a NaN
        ("v_cmp_lt_i32 vcc, 0, v9\nv_mov_b32 $0, 0\ns_cbranch_vccz .Lskip\ns_nop 0\n.Lskip:", True),
        ("v_lshlrev_b32 v9, 16, v9\nv_and_b32 $0, 0xffff, v9", False),
        ("v_writelane_b32 v9, 5, 3\nv_mov_b32 $0, 12\nds_bpermute_b32 $0, $0, v9\ns_waitcnt lgkmcnt(0)", False),
    ],
)
def test_an_unset_register_counts_only_where_it_matters(findings, text, is_found):
    assert {finding.check for finding in assembled(findings, text)} == ({"init"} if is_found else set())


@gluon.jit
def sum_of_tail(x, out, count, used):
    i, buffer = gl.arange(0, 256, ROW), gl.allocate_shared_memory(gl.float32, [256], PLAIN)
    async_copy.global_load_to_shared(buffer, x + i, mask=i < count)
    async_copy.commit_group()
    async_copy.wait_group(0)
    values = buffer.load(ROW)  # read
    gl.store(out, gl.sum(gl.where(i < used, values, 0), 0))  # write


def test_unset_lds_is_followed_through_a_reduction(findings):
    assert not findings(lambda: sum_of_tail[(1,)](ones(150), ones(1), 150, 150), "gfx950")
    assert summary(findings(lambda: sum_of_tail[(1,)](ones(150), ones(1), 150, 151), "gfx950")) == {
        ("init", "read", "write")
    }


@triton.jit
def skip_a_barrier(out, skipping):
    i = tl.arange(0, 128)
    text: tl.constexpr = "v_cmp_ge_i32 vcc, $1, $2\ns_cbranch_vccnz .Lpast\ns_barrier\n.Lpast:\nv_mov_b32 $0, 1"
    tl.store(out + i, tl.inline_asm_elementwise(text, "=v,v,v,~{vcc}", [i, skipping], tl.int32, False, 1))


def test_a_wave_that_skips_a_barrier(findings):
    assert not findings(lambda: skip_a_barrier[(1,)](np.ones(128, np.int32), 128, num_warps=2))
    (finding,) = findings(lambda: skip_a_barrier[(1,)](np.ones(128, np.int32), 64, num_warps=2))
    assert [(site.wave, site.instruction) for site in finding.sites] == [(0, "s_barrier"), (1, "s_endpgm")]
    assert finding.check == "sync"


def test_a_deadlock_tells_where_each_wave_waits(findings):
    with pytest.raises(emu.KernelFault, match=r"(?s)deadlock.*wave 0, 1, 2, 3 at \S+py:\d+: s_barrier_wait"):
        assembled(findings, "s_barrier_wait -1", "gfx1201")


@gluon.jit
def copy_twice(x, out, distance, WAITS: gl.constexpr):
    i, buffer = gl.arange(0, 256, ROW), gl.allocate_shared_memory(gl.float32, [256], PLAIN)
    async_copy.buffer_load_to_shared(buffer, x, i)  # first
    async_copy.commit_group()
    if WAITS:
        async_copy.wait_group(0)
    async_copy.buffer_load_to_shared(buffer, x, distance + i)  # second
    async_copy.commit_group()
    async_copy.wait_group(0)
    gl.store(out + i, buffer.load(ROW))


@pytest.mark.parametrize(("distance", "waits", "clashes"), [(256, False, True), (256, True, False), (0, False, False)])
def test_two_copies_must_not_bring_different_data_at_once(findings, distance, waits, clashes):
    found = findings(lambda: copy_twice[(1,)](ones(512), ones(256), distance, waits), "gfx950")
    assert summary(found) == ({("race", "first", "second")} if clashes else set())


@gluon.jit
def store_tiles(out, step):
    SHARED: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    tile = gl.full([4, 32], gl.program_id(0), gl.float32, gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))
    buffer = gl.allocate_shared_memory(gl.float32, [4, 32], SHARED, tile)
    descriptor = tdm.make_tensor_descriptor(out, (8, 32), (32, 1), (4, 32), SHARED)
    tdm.async_store(descriptor, [step * gl.program_id(0), 0], buffer)  # store
    tdm.async_wait(0)


@needs_3_9
def test_two_programs_must_not_transfer_to_the_same_bytes(findings):
    assert not findings(lambda: store_tiles[(2,)](ones(256), 4), "gfx1250")
    assert summary(findings(lambda: store_tiles[(2,)](ones(256), 3), "gfx1250")) == {("race", "store", "store")}


@gluon.jit
def through_lds(out, TEXT: gl.constexpr):
    i = gl.arange(0, 256, ROW)
    buffer = gl.allocate_shared_memory(gl.int32, [256], PLAIN, i)
    got = gl.inline_asm_elementwise(TEXT, "=&v,v,v,~{memory}", [4 * i, 4 * (255 - i)], gl.int32, False, 1)
    gl.store(out + i, got + buffer.load(ROW))


@pytest.mark.parametrize(
    "steps",
    [
        "ds_read_b32 $0, $2; {} s_barrier; ds_write_b32 $1, $2",
        "ds_write_b32 $1, $2; {} s_barrier; ds_read_b32 $0, $2",
    ],
    ids=["read", "write"],
)
def test_an_access_to_lds_must_finish_before_the_barrier(findings, steps):
    def run(wait):
        text = f"s_waitcnt lgkmcnt(0); s_barrier; {steps.format(wait)}; s_waitcnt lgkmcnt(0); s_barrier"
        return findings(lambda: through_lds[(1,)](np.ones(256, np.int32), text.replace(";", "\n")))

    (finding,) = run("")
    assert finding.check == "race" and "in flight" in finding.advice and not run("s_waitcnt lgkmcnt(0);")
