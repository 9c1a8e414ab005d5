"""Threads, forked workers, and a host without AVX-512."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl

from emu.golden.compare.comparison import compare_on
from emu.golden.compare.sides import parse_side
from emu.golden.recording.archive import Recording
from tests.support.marks import slow
from tests.support.wave import narrow_compiler


@triton.jit
def add_up(x, out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + BLOCK * tl.program_id(0) + tl.arange(0, BLOCK))))


def is_right(number):
    x, out = np.arange(300 << 6 + number % 3, dtype=np.int32).reshape(300, -1) + number, np.zeros(300, np.int32)
    add_up[(300,)](x, out, x.shape[1])
    return bool((out == x.sum(1)).all())


@pytest.mark.each_release
def test_threads_compile_and_launch_at_once(gpu):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(24)))
    assert gpu.launches


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_workers_that_are_forked_during_a_launch(gpu):
    done, results = threading.Event(), [is_right(0)]

    def keep_launching():
        while not done.is_set():
            results.append(is_right(0))

    (busy := threading.Thread(target=keep_launching)).start()
    try:
        with multiprocessing.get_context("fork").Pool(3) as pool:
            assert all(pool.map_async(is_right, range(9)).get(120))
    finally:
        done.set()
        busy.join()
    assert all(results)


@pytest.mark.parametrize("target", ["gfx950", slow("gfx1201")])
def test_with_only_avx2_the_examples_give_the_recorded_bits(target, monkeypatch):
    assert not [name for name in narrow_compiler().cpu_features if name.startswith("avx512")]
    monkeypatch.setattr("emu.machine.executable.host_compiler", narrow_compiler)
    with Recording(Path(__file__).parents[1] / "golden" / "recordings" / target) as recording:
        verdicts = {str(compare_on(parse_side(target), launch, "recorded").verdict) for launch in recording}
        assert verdicts == {"bit-equal"} or recording.origins[0].kind == "gpu"
