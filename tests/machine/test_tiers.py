"""The stepper, handlers and blocks give the same bits, and code moves up only when that pays."""

import random
import re
import time
import zlib
from collections import Counter
from functools import cache

import numpy as np
import pytest

from emu.isa.amdgcn.registers import EXEC, SCALAR_WORDS
from emu.isa.instruction_sets import load_code
from emu.isa.interface import Status
from emu.machine import run, tiers
from emu.machine.dispatch import Dispatch, Schedule
from emu.machine.executable import Executable, Intent
from emu.machine.executors.blocks import fits_in_block, trace_block
from emu.machine.executors.traced_wave import DECLINED, WaveShape
from emu.native.compiler import Compiler, host_compiler
from emu.runtime.launch import loading
from emu.targets import TARGETS
from tests.golden.test_recordings import STORED
from tests.isa.test_executors_agree import DEFINITIONS, invent, prepare
from tests.support.marks import slow
from tests.support.recordings import verdicts
from tests.support.targets import SIX_TARGETS
from tests.support.wave import Bench, narrow_compiler

LOOP = """
kernel:
    s_mov_b32 s0, 0
again:
    v_add_u32 v1, v0, v0
    v_xor_b32 v2, v1, v0
    s_add_u32 s0, s0, 1
    s_cmp_lt_u32 s0, {times}
    s_cbranch_scc1 again
    s_endpgm
"""


def run_block(bench, instructions):
    """As the run loop would, with the stepper for what the block declines. Returns the statuses that are not NEXT."""
    shape = WaveShape(bench.size, SCALAR_WORDS)
    key = f"test block {shape} {[(item.form, item.fields) for item in instructions]}"
    block = bench.compiler.address(key, 3, lambda function: trace_block(function, instructions, shape, EXEC))
    index, status = bench.call([block] * len(instructions), instructions)
    return index, Status.NEXT if status == DECLINED else status, status != DECLINED


def random_instructions(target, generator):
    names = [name for name in sorted(DEFINITIONS) if name.endswith(target) and not re.search("mfma|wmma|smfmac", name)]
    while True:
        instruction, text = invent(generator.choice(names), generator.choice([0, 0.3]), generator)
        if fits_in_block(instruction.declaration):
            yield instruction, text


@pytest.mark.parametrize("seed", [*range(3), *map(slow, range(3, 12))])
@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "gfx1250"])
def test_a_block_of_any_instructions_does_what_the_stepper_does(target, seed):
    source = random_instructions(target, random.Random(zlib.crc32(f"{target} {seed}".encode())))
    instructions, texts = zip(*(next(source) for _ in range(24)), strict=True)
    compiler = narrow_compiler() if seed % 3 == 2 else host_compiler()
    for trial in (1, 2, 4, 5, 7, 8):  # in which all lanes are active
        block, stepper = (Bench(side, target=target, compiler=compiler) for side in ("native", "stepper"))
        for bench in (block, stepper):
            prepare(bench, "", trial)
        index, status, has_run = run_block(block, instructions)
        statuses = [stepper.execute(instruction) for instruction in instructions[: index + has_run]]
        assert statuses == [Status.NEXT] * index + [status] * has_run, texts
        np.testing.assert_array_equal(block.v, stepper.v, str(texts))
        np.testing.assert_array_equal(block.s, stepper.s, str(texts))


@pytest.mark.parametrize("is_partial", [False, True])
def test_a_block_follows_the_active_lanes(is_partial):
    code = load_code("v_mov_b32 v1, 1\nv_mov_b32 v1, 2\ns_mov_b32 exec_hi, 1\nv_mov_b32 v1, 3", TARGETS["gfx942"])
    bench = Bench("native")
    bench.v[1] = 0
    bench.s[EXEC] = 0xFFFFFFFE if is_partial else 0xFFFFFFFF
    index, _, _ = run_block(bench, [code.decode(index) for index in range(4)])
    # It leaves a wave that starts with lanes off to the handlers.
    assert (index, bench.v[1].tolist()) == ((0, [0] * 64) if is_partial else (4, [3] * 33 + [2] * 31))


@pytest.mark.parametrize("target", [target if target == "gfx942" else slow(target) for target in SIX_TARGETS[1::2]])
def test_recordings_replay_with_their_hottest_code_in_blocks(target, monkeypatch):
    installed = []
    install = tiers.HandlerTables.install_block
    monkeypatch.setattr(tiers.HandlerTables, "install_block", lambda *given: installed.append(install(*given)))
    monkeypatch.setattr(run, "FUEL", 1 << 10)
    monkeypatch.setattr(tiers, "RUNS_TO_LOOK_UP", 24)
    monkeypatch.setattr(tiers, "RUNS_TO_COMPILE", 24)
    monkeypatch.setattr("emu.runtime.options._usable_cores", lambda: 1)
    assert verdicts(STORED / target, target) == {"bit-equal"}
    assert len(installed) > 20


@pytest.mark.parametrize("target", ["gfx942", slow("gfx1250")])
def test_recordings_replay_while_their_code_moves_up(target, empty_cache, monkeypatch):
    monkeypatch.delenv("EMU_STEPPER")
    monkeypatch.setattr("emu.machine.executable.host_compiler", cache(Compiler))
    assert verdicts(STORED / target, target) == {"bit-equal"}
    assert tiers._steps_taken.total() > 500


class Loop:
    """With a compiler and a cache of its own."""

    def __init__(self, times):
        self.compiler, self.times = Compiler(), times
        self.executable = Executable(load_code(LOOP.format(times=times), TARGETS["gfx942"]), self.compiler)

    def launch(self, threads=1, **options):
        dispatch = Dispatch(executable=self.executable, grid=(1, 1, 1), wave_count=1)
        outcome = run.Run(dispatch, Schedule(0, threads, 1 << 40, **options)).finish()
        assert outcome.failure is None and outcome.counts.tolist() == [1, *[self.times] * 5, 1, 0]
        return self

    def compiled(self, word):
        return sum(word in key for key in list(self.compiler._addresses))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tiers, "_steps_taken", Counter())


def test_what_runs_a_few_times_is_not_compiled(empty_cache):
    assert Loop(5).launch().compiled("gfx942") == 0
    assert Loop(5).launch(stepper=False).compiled("gfx942") == 7
    assert Loop(6).launch().compiled("gfx942") == 7  # from the cache


def test_steps_add_up_over_kernels(empty_cache):
    loops = [Loop(tiers.STEPS // 3 + number).launch() for number in range(3)]
    assert [loop.compiled("gfx942") for loop in loops] == [0, 0, 5]


def test_only_a_hot_loop_becomes_a_block_and_a_later_process_finds_it(empty_cache):
    loop = Loop(tiers.RUNS_TO_COMPILE // 2)
    assert [loop.launch().compiled("block") for _ in range(3)] == [0, 1, 1]
    assert Loop(loop.times).launch().compiled("block") == 1


def test_a_spare_core_compiles_what_was_stepped(empty_cache):
    loop, deadline = Loop(2).launch(threads=2), time.monotonic() + 120
    while loop.compiled("gfx942") < 7 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert Loop(3).launch().compiled("gfx942") == 7


def test_a_kernel_is_read_and_decoded_once(empty_cache, monkeypatch):
    text, target = LOOP.format(times=3), TARGETS["gfx942"]
    first = loading.load_executable(text, target, Intent)
    assert first.decoding.fields(4) == [0, 0, 130, 3]
    monkeypatch.setattr(loading, "load_code", None)
    monkeypatch.setattr(loading, "decode_all", None)
    second = loading.load_executable(text, target, Intent)
    assert second.target is target and second.statements == first.statements
    assert second.decoding.fields(4) == [0, 0, 130, 3]
    with pytest.raises(TypeError):
        loading.load_executable(text, TARGETS["gfx950"], Intent)
