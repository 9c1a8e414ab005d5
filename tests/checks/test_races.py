"""Each race has a faulty kernel and a clean one."""

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from tests.support.findings import summary
from tests.support.release import RELEASE
from tests.support.targets import SIX_TARGETS


def numbers(count, dtype=np.int32):
    return np.arange(1, count + 1).astype(dtype)


@triton.jit
def reverse(x, out, WRITES_FIRST: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.arange(0, 256)
    if WRITES_FIRST:
        tl.store(x + i, -i)  # write
    if BARRIER:
        tl.debug_barrier()
    tl.store(out + i, tl.load(x + (255 - i)))  # read
    if BARRIER:
        tl.debug_barrier()
    if not WRITES_FIRST:
        tl.store(x + i, -i)  # write


@pytest.mark.each_release
@pytest.mark.parametrize("writes_first", [False, True])
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_waves_need_a_barrier(findings, target, writes_first):
    def run(barrier):
        return findings(lambda: reverse[(1,)](numbers(256), numbers(256), writes_first, barrier), target)

    assert (summary(run(False)), run(True)) == ({("race", "read", "write")}, ())


@triton.jit
def collide(out, period):
    i = tl.arange(0, 256)
    tl.store(out + i // 256, i % period)  # write


def test_a_wave_writes_only_what_its_colliding_lanes_leave(findings, executor):
    assert findings(lambda: collide[(1,)](numbers(1), 64)) == ()
    assert summary(findings(lambda: collide[(1,)](numbers(1), 256))) == {("race", "write", "write")}


def test_the_stepper_finds_the_same(findings, monkeypatch):
    def run():
        return findings(lambda: reverse[(1,)](numbers(256, np.int8), numbers(256), True, False))

    native = run()
    monkeypatch.setenv("EMU_STEPPER", "1")
    assert native and run() == native


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_finding_has_both_sides_and_changes_no_result(findings, seed):
    checked, plain = numbers(256), numbers(256)
    (finding,) = findings(lambda: reverse[(1,)](numbers(256), checked, True, False), seed=seed)
    with emu.device("gfx942", seed=seed):
        reverse[(1,)](numbers(256), plain, True, False)
    read, write = finding.sites
    assert (checked == plain).all() and finding.count == 256
    assert (read.wave + write.wave, read.program, read.lanes) == (3, (0, 0, 0), tuple(range(64)))
    assert int(finding.place.split()[1]) // 64 == write.wave and finding.place.endswith("of x")
    assert "load" in read.instruction and "store" in write.instruction and "debug_barrier" in finding.advice


@triton.jit
def increment(x):
    tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) + 1)


@pytest.mark.parametrize("target", SIX_TARGETS)
def test_a_racing_read_that_goes_nowhere_is_no_finding(findings, target):
    assert not findings(lambda: increment[(1,)](numbers(32), num_warps=8), target)


@triton.jit
def flag(out, step):
    tl.store(out, 7 + step * tl.program_id(0))  # write


def test_writes_race_only_if_they_differ(findings):
    assert not findings(lambda: flag[(9,)](numbers(1), 0))
    (finding,) = findings(lambda: flag[(9,)](numbers(1), 2))
    assert (summary([finding]), finding.count) == ({("race", "write", "write")}, 8)
    assert finding.sites[0].program != finding.sites[1].program


@triton.jit
def shift(x, distance):
    i = tl.program_id(0) * 3 + tl.arange(0, 4)
    mask = tl.arange(0, 4) < 3
    values = tl.load(x + i + distance, mask)  # read
    tl.store(x + i, values + 1, mask)  # write


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.int64])
def test_programs_that_share_a_word_but_no_element_do_not_race(findings, dtype):
    assert not findings(lambda: shift[(5,)](numbers(16, dtype), 0, num_warps=1))
    assert summary(findings(lambda: shift[(5,)](numbers(16, dtype), 1, num_warps=1))) == {("race", "read", "write")}


@triton.jit
def add_under_lock(lock, total, TAKE: tl.constexpr, GIVE: tl.constexpr, BARRIER: tl.constexpr):
    while tl.atomic_cas(lock, 0, 1, sem=TAKE) == 1:
        pass
    i = tl.arange(0, 256)
    old = tl.load(total + i)  # read
    tl.store(total + i, old + 1)  # write
    if BARRIER:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=GIVE)


def with_lock(findings, target, *options):
    return findings(lambda: add_under_lock[(6,)](np.zeros(1, np.int32), numbers(256), *options), target, seed=3)


@pytest.mark.each_release
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_a_lock_orders_its_holders_only_if_it_acquires(findings, target):
    assert not with_lock(findings, target, "acquire", "release", True)
    assert ("race", "read", "write") in summary(with_lock(findings, target, "relaxed", "release", True))


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1250"])
def test_a_lock_must_also_release(findings, target):
    assert ("race", "read", "write") in summary(with_lock(findings, target, "acquire", "relaxed", True))


@pytest.mark.each_release
def test_a_release_needs_a_barrier_which_triton_inserts_from_3_9(findings):
    assert bool(with_lock(findings, "gfx942", "acquire", "release", False)) == (RELEASE < (3, 9))


@triton.jit
def last_one_sums(parts, arrived, out, SEM: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(parts + 256 * tl.program_id(0) + i, i)  # write
    tl.debug_barrier()
    if tl.atomic_add(arrived, 1, sem=SEM) == tl.num_programs(0) - 1:
        total = tl.zeros([256], tl.int32)
        for program in range(tl.num_programs(0)):
            total += tl.load(parts + 256 * program + i)  # read
        tl.store(out + i, total)


@pytest.mark.parametrize(("sem", "expected"), [("acq_rel", set()), ("relaxed", {("race", "read", "write")})])
def test_order_carries_along_a_chain_of_atomics(findings, sem, expected):
    arrays = numbers(256 * 70), np.zeros(1, np.int32), numbers(256)
    assert summary(findings(lambda: last_one_sums[(70,)](*arrays, sem))) == expected


@triton.jit
def accumulate(total, CLEARS: tl.constexpr):
    i = tl.arange(0, 64)
    if CLEARS and tl.program_id(0) == 0:
        tl.store(total + i, 0)  # clear
    tl.atomic_add(total + i, 1, sem="relaxed")  # add


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.float64])
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_atomics_race_with_stores_but_not_with_each_other(findings, target, dtype):
    assert not findings(lambda: accumulate[(4,)](numbers(64, dtype), False), target)
    assert ("race", "add", "clear") in summary(findings(lambda: accumulate[(4,)](numbers(64, dtype), True), target))


@triton.jit
def excused(out, other):
    tl.store(out, tl.program_id(0))  # emu: ignore[race]
    tl.store(other, tl.program_id(0))  # emu: ignore[init]


def test_a_comment_suppresses_the_checks_that_it_names(findings):
    assert [finding.place for finding in findings(lambda: excused[(2,)](numbers(1), numbers(1)))] == [
        "element 0 of other"
    ]
    assert not findings(lambda: excused[(2,)](numbers(1), numbers(1)), check="init,wait")


@triton.jit
def scale_by_racing_value(x, zeros, out):
    i = tl.arange(0, 256)
    tl.store(x + i, i.to(tl.float32))  # write
    tl.store(out + i, 1 + tl.load(zeros + i) * tl.load(x + (255 - i)))  # read


def test_a_racing_value_counts_even_in_a_product_with_zero(findings):
    x, zeros, out = np.zeros((3, 256), np.float32)
    assert summary(findings(lambda: scale_by_racing_value[(1,)](x, zeros, out))) == {("race", "read", "write")}
