"""A launch is followed closely only where a cheap look leaves doubt. These faults are what such a look might miss."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import emu
from emu.checks.footprints import READ, WRITTEN
from emu.checks.races.check import AccessCheck
from emu.checks.races.reruns import Reruns
from emu.checks.races.signatures import MOST_SIGNATURES
from emu.checks.races.tracking import Tracker
from emu.machine.dispatch import Schedule
from emu.machine.observers.observer import Hooks
from emu.runtime.active import observing

LANES = 128  # of a program, in two waves
CHECKS = "race,wait,init,sync,view"


@pytest.fixture
def effort(monkeypatch):
    """Has an entry for each further run, and for each shadow that is set up."""
    entries = []

    def count(owner, name, entry):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: entries.append(entry) or original(*given, **named))

    count(Reruns, "_run", "run")
    count(Tracker, "__init__", "shadow")
    return entries


@gluon.jit
def exchange(table, out, CASE: gl.constexpr):
    """Each lane writes a value to one word of shared memory and reads another, with no barrier in between."""
    ROW: gl.constexpr = gl.BlockedLayout([1], [64], [2], [0])
    shared = gl.allocate_shared_memory(gl.int32, [2, 128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    i, program = gl.arange(0, 128, ROW), gl.program_id(0)
    shared.index(0).store(i)
    row = table + 3 * 128 * program + i
    text: gl.constexpr = (
        "s_waitcnt lgkmcnt(0)\ns_barrier\nds_write_b32 $1, $2\nds_read_b32 $0, $3\ns_waitcnt lgkmcnt(0)\ns_barrier"
    )
    operands = [4 * gl.load(row), gl.load(row + 128), 4 * gl.load(row + 256)]
    gl.store(out + 128 * program + i, gl.inline_asm_elementwise(text, "=&v,v,v,v", operands, gl.int32, False, 1))


class Exchange:
    """At first, each lane reads back its own word. Each `case` is a kernel that has not been launched before."""

    def __init__(self, findings, case, programs=8):
        self._findings, self._case = findings, case
        self.table = np.tile(np.arange(LANES, dtype=np.int32), (programs, 3, 1))
        self.written, self.values, self.read = self.table.transpose(1, 0, 2)
        self.values += 1000

    def found(self):
        out = np.zeros((len(self.table), LANES), np.int32)
        launch = exchange[(len(out),)]
        found = self._findings(lambda: launch(self.table, out, self._case, num_warps=2), check=CHECKS)
        return [(finding.message.split(" LDS")[0], finding.sites[0].program[0]) for finding in found]


def test_equal_programs_are_not_followed_again(findings, effort):
    launch = Exchange(findings, "equal")
    assert launch.found() == launch.found() == []
    effort.clear()
    launch.values += 1
    assert (launch.found(), effort) == ([], [])


@pytest.mark.parametrize("earlier_launches", [0, 3])
def test_one_lane_of_a_later_program_races(findings, executor, earlier_launches):
    launch = Exchange(findings, f"race {executor} {earlier_launches}")
    assert [launch.found() for _ in range(earlier_launches)] == [[]] * earlier_launches
    launch.read[6, 63] = 64
    assert launch.found() == launch.found() == [("a read and a write of", 6)]
    launch.read[6, 63] = 62
    assert launch.found() == []


def test_a_race_beyond_the_signatures_that_a_run_keeps(findings):
    launch = Exchange(findings, "many", MOST_SIGNATURES + 40)
    launch.read[:, :64] = np.random.default_rng(0).integers(64, size=(len(launch.table), 64))
    launch.read[-2, 0] = 100
    assert launch.found() == [("a read and a write of", len(launch.table) - 2)]


@pytest.mark.parametrize("changes_others", [False, True])
def test_waves_may_write_one_word_only_while_their_values_are_equal(findings, changes_others):
    launch = Exchange(findings, f"repeat {changes_others}")
    launch.written[:], launch.values[:], launch.read[:] = np.arange(LANES) % 64, 7, 127
    if changes_others:
        launch.written[:, 65:] = np.arange(129, 192)
    assert launch.found() == launch.found() == launch.found() == []
    launch.values[5, 64] = 8
    assert launch.found() == [("writes of different values to", 5)]


def test_lanes_may_write_one_word_only_while_their_values_are_equal(findings):
    launch = Exchange(findings, "collide")
    launch.written[:, 1], launch.values[:, 1] = 0, launch.values[:, 0]
    assert launch.found() == launch.found() == launch.found() == []
    launch.values[3, 1] += 1
    assert launch.found() == [("lanes of one store put different values in the same place in", 3)]


def test_one_lane_of_a_later_program_reads_unset_shared_memory(findings):
    launch = Exchange(findings, "unset")
    assert launch.found() == launch.found() == []
    launch.read[7, 5] = LANES
    assert launch.found() == [("unset", 7)]


@triton.jit
def move(x, sources, destinations, CASE: tl.constexpr):
    """A lane takes no part if its index is negative."""
    i = 128 * tl.program_id(0) + tl.arange(0, 128)
    source, destination = tl.load(sources + i), tl.load(destinations + i)
    value = tl.load(x + source, source >= 0, other=0)
    tl.store(x + destination, value + 1, destination >= 0)


def moved(findings, sources, destinations, case):
    x = (3 * np.arange(1024)).astype(np.int8)
    found = findings(lambda: move[(2,)](x, sources, destinations, case, num_warps=2), check=CHECKS)
    return [finding.place for finding in found]


@pytest.mark.parametrize("shift", [0, 256])
def test_a_wave_that_keeps_to_its_own_bytes_needs_no_shadow(findings, effort, shift):
    indices = np.arange(256, dtype=np.int32)
    assert (moved(findings, indices, indices + shift, f"own {shift}"), effort) == ([], [])


@triton.jit
def add_in_place(x, places, steps):
    i = 128 * tl.program_id(0) + tl.arange(0, 128)
    pointers = x + tl.load(places + i)
    for _ in range(steps):
        tl.store(pointers, tl.load(pointers) + i)
        tl.debug_barrier()


def test_a_wave_may_write_its_bytes_again_but_not_from_two_lanes(findings, effort):
    def found():
        x = np.zeros(512, np.int32)
        return findings(lambda: add_in_place[(2,)](x, places, 3, num_warps=2), check=CHECKS)

    places = np.arange(0, 512, 2, dtype=np.int32)
    assert (found(), "run" in effort) == ((), False)
    places[200] = places[199]
    assert [finding.sites[1].lanes for finding in found()] == [(200 - 192,)]


def test_waves_that_share_a_word_of_marks_do_not_race(findings):
    indices = np.arange(3, 259, dtype=np.int32)
    assert moved(findings, indices, indices, "unaligned") == []


@pytest.mark.parametrize("lane", [0, 63, 64, 255])
@pytest.mark.parametrize("is_read", [False, True])
def test_one_contested_byte_is_found_after_a_clean_launch(findings, lane, is_read):
    sources, destinations = np.arange(256, dtype=np.int32), np.arange(517, 773, dtype=np.int32)
    case = f"contested {lane} {is_read}"
    assert moved(findings, sources, destinations, case) == []
    (sources if is_read else destinations)[(lane + 100) % 256] = destinations[lane]
    assert moved(findings, sources, destinations, case) == [f"element {destinations[lane]} of x"]


@pytest.mark.parametrize("seed", range(6))
def test_a_footprint_has_just_the_bytes_that_were_used(executor, seed):
    generator, x = np.random.default_rng(seed), np.zeros(200_000, np.int8)
    # Runs of lanes, some of them across the ends of words and chunks, and some after lanes that take no part.
    starts = generator.permutation([*range(0, 190_000, 4096), 32760, 65533, 199_936])[:16]
    indices = (starts[:, None] + np.arange(64)).astype(np.int32)
    indices[generator.random(indices.shape) < (seed % 3) / 10] = -1
    indices[::3, : seed * 3] = -1
    sources, destinations = indices.reshape(2, -1)
    check = AccessCheck(frozenset({"race"}), Schedule(0, 1, 1 << 20), Hooks())
    with emu.device("gfx942"), observing(check):
        move[(4,)](x, sources, destinations, "footprint", num_warps=2)
    expected, marks = np.zeros(len(x), np.uint8), np.zeros(len(x), np.uint8)
    expected[sources[sources >= 0]] |= READ
    expected[destinations[destinations >= 0]] |= WRITTEN
    (runs,) = (item.runs() for allocation, item in check.footprints.items() if allocation.extent.size == len(x))
    for start, end, mark in zip(*runs, strict=True):
        marks[start:end] = mark
    np.testing.assert_array_equal(marks, expected)


@triton.jit
def set_unless(skips, out):
    i = tl.arange(0, 128)
    text: tl.constexpr = "v_cmp_ne_u32 vcc, 0, $1\ns_cbranch_vccnz .Lpast\nv_mov_b32 v9, 1\n.Lpast:\nv_mov_b32 $0, v9"
    tl.store(out + i, tl.inline_asm_elementwise(text, "=v,v,~{vcc},~{v9}", [tl.load(skips + i)], tl.int32, False, 1))


def test_a_register_is_unset_only_once_a_wave_takes_the_branch_past_its_write(findings, effort):
    def found():
        return findings(lambda: set_unless[(1,)](skips, np.zeros(LANES, np.int32), num_warps=2), check=CHECKS)

    skips = np.zeros(LANES, np.int32)
    assert (found(), effort) == ((), [])
    skips[64] = 1
    assert [finding.check for finding in found()] == ["init"]


def test_further_runs_start_from_what_a_large_tensor_held(findings, executor, monkeypatch):
    x, starts, run = np.arange(1 << 18, dtype=np.int32), [], Reruns._run
    monkeypatch.setattr(Reruns, "_run", lambda *given, **named: starts.append(x[:300].tolist()) or run(*given, **named))
    # Waves share words of marks and read what they write, so the launch is run again with a shadow.
    indices = np.arange(3, 259, dtype=np.int32)
    assert not findings(lambda: move[(2,)](x, indices, indices, f"large {executor}", num_warps=2))
    assert starts and all(start == list(range(300)) for start in starts)
    assert x[:300].tolist() == [n + (3 <= n < 259) for n in range(300)]
