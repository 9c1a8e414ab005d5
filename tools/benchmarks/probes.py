"""What `overheads` measures, each in a process of its own."""

import os
import re
import time
import timeit
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import emu
from kernels import matmul
from tools.benchmarks import tuned_kernels


@triton.jit
def nothing(x):
    pass


@triton.jit
def accumulate(x, repeats, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for _ in range(repeats):
        tl.store(at, tl.load(at) * 0.5 + 1)


def _best(call: Callable[[], Any], number: int = 1, repeat: int = 7) -> float:
    call()
    return min(timeit.repeat(call, number=number, repeat=repeat)) / number


def _peak_growth(call: Callable[[], Any]) -> float:
    """In MiB, of resident memory during the call."""

    def figure(name: str) -> float:
        return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    Path("/proc/self/clear_refs").write_text("5")
    before = figure("VmRSS")
    call()
    return figure("VmHWM") - before


def empty_launch() -> float:
    interprets = os.environ["TRITON_INTERPRET"] == "1"
    with nullcontext() if interprets else emu.device("gfx942"):
        x = torch.zeros(1, device="cpu" if interprets else "cuda")
        return _best(lambda: nothing[(1,)](x), 100, repeat=21)


THREADED = {
    "f16 GEMM of 1024^3": (matmul.matmul, [(1024, 1024)] * 2),
    "split-K GEMM with atomics": (partial(tuned_kernels.matmul, splits=4), [(512, 4096), (4096, 512)]),
    "backward pass with atomics in its loop": (tuned_kernels.linear_backward, [(8192, 64), (64, 1024), (8192, 1024)]),
}


def one_and_two_threads(name: str) -> list[float]:
    run, shapes = THREADED[name]
    on_host, results, rounds = [torch.randn(shape).half() for shape in shapes], [], []
    for threads in (1, 2) * 10:
        with emu.device("gfx942", threads=threads):
            inputs, start = [tensor.cuda() for tensor in on_host], time.perf_counter()
            results.append(run(*inputs).cpu())
            rounds.append(time.perf_counter() - start)
    assert all(torch.equal(result, results[0]) for result in results)
    return [min(rounds[0::2]), min(rounds[1::2])]


def time_and_memory(programs: int, repeats: int, check: str, engine: str = "isa") -> list[float]:
    with emu.device("gfx942", engine=engine, threads=1, check=check):
        x = torch.ones(programs * 1024, device="cuda")
        # Small launches until all is compiled, which takes memory once.
        for _ in range(200 if engine == "isa" and not check else 1):
            accumulate[(100,)](x, repeats, 1024)
        growth = _peak_growth(lambda: accumulate[(programs,)](x, repeats, 1024))
        return [_best(lambda: accumulate[(programs,)](x, repeats, 1024)), growth]


def growth_over_launches(count: int) -> float:
    def launch(times: int) -> None:
        for number in range(times):
            accumulate[(1 + number % 2,)](torch.ones(2048, device="cuda"), 2, 1024)

    with emu.device("gfx942"):
        launch(2000)  # fills the list of recent launches
        return _peak_growth(lambda: launch(count))
