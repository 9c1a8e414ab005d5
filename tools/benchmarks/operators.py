"""torch's operators on the emulated device, each as a multiple of the time of its float32 form on the CPU."""

import statistics
import time
import timeit
from collections.abc import Iterator
from typing import Any

import torch

import emu
from emu.cli.tables import show_rows
from tools.benchmarks.operator_cases import CASES, FLOATS, FP8, SMALL_CALLS, Case, Maker

TARGET = "gfx950"  # it has every kind of product
_ROUNDS = 3  # the sides alternate, so that a change in the machine's speed meets both


def _best(timer: timeit.Timer, number: int, repeat: int) -> float:
    return min(timer.repeat(repeat, number)) / number


def _small_call(statement: str, device: str) -> float:
    x = torch.ones(8, 8, device=device)
    names = {"torch": torch, "device": device, "x": x, "half": x.half(), "host": torch.ones(8, 8)}
    return _best(timeit.Timer(statement, globals=names), number=10, repeat=30)


def small_call_rows() -> Iterator[dict[str, str]]:
    for statement in SMALL_CALLS:
        on_cpu, on_device = [], []
        for _ in range(_ROUNDS):
            on_cpu.append(_small_call(statement, "cpu"))
            with emu.device(TARGET):
                on_device.append(_small_call(statement, "cuda"))
        ours, theirs = 1e6 * min(on_device), 1e6 * min(on_cpu)
        times = {"device": f"{ours:.1f} us", "CPU": f"{theirs:.1f} us"}
        yield {"small tensors": statement, **times, "ratio": f"{ours / theirs:.1f}"}


def measure(case: Case, dtypes: tuple[torch.dtype, ...]) -> tuple[float, dict[torch.dtype, float]]:
    """The processor's seconds for float32 on the CPU, and each type's multiple of that on the device."""
    reference = timeit.Timer(case(Maker(torch.float32, "cpu")), timer=time.process_time)
    on_cpu, on_device = [], {dtype: [] for dtype in dtypes}
    with emu.device(TARGET):
        timers = {dtype: timeit.Timer(case(Maker(dtype, "cuda")), timer=time.process_time) for dtype in dtypes}
    for _ in range(_ROUNDS):
        on_cpu.append(_best(reference, number=1, repeat=3))
        with emu.device(TARGET):
            for dtype, timer in timers.items():
                on_device[dtype].append(_best(timer, number=1, repeat=3))
    return min(on_cpu), {dtype: min(seconds) / min(on_cpu) for dtype, seconds in on_device.items()}


def _row(name: str, milliseconds: str, ratios: dict[torch.dtype, float]) -> dict[str, Any]:
    shown = {str(dtype).removeprefix("torch."): ratios.get(dtype) for dtype in (*FLOATS, FP8)}
    return {"operator": name, "CPU": milliseconds} | {key: ratio and f"{ratio:.1f}" for key, ratio in shown.items()}


def operator_rows() -> Iterator[dict[str, Any]]:
    by_type: dict[torch.dtype, list[float]] = {}
    for cases, dtypes in CASES:
        for name, case in cases.items():
            seconds, ratios = measure(case, dtypes)
            for dtype, ratio in ratios.items():
                by_type.setdefault(dtype, []).append(ratio)
            yield _row(name, f"{1e3 * seconds:.2f} ms", ratios)
    for name, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        yield _row(name, "", {dtype: summary(ratios) for dtype, ratios in by_type.items()})


if __name__ == "__main__":
    torch.set_num_threads(1)
    show_rows(list(small_call_rows()), as_json=False)
    show_rows(list(operator_rows()), as_json=False)
