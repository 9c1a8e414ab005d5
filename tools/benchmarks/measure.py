"""Times kernels in this process, on the emulator or, under TRITON_INTERPRET=1, in Triton's interpreter."""

import os
import statistics
import time
from contextlib import nullcontext
from typing import Any

import torch

import emu
from emu import clock
from kernels.verify import worst_error
from tools.benchmarks.cases import CASES, CHECKED_CASES

LAUNCHES_BEFORE_HOT = 32


def _launch(name: str, count: int, target: str, engine: str) -> tuple[list[float], bool]:
    """The seconds of each launch, and whether all results were right."""
    case, interprets = CASES[name], os.environ.get("TRITON_INTERPRET") == "1"
    torch.manual_seed(0)
    inputs = case.make_inputs()
    expected = case.reference(*inputs)
    seconds, is_right = [], True
    with nullcontext() if interprets else emu.device(target, engine=engine, threads=1):
        inputs = [tensor.to("cpu" if interprets else "cuda") for tensor in inputs]
        for _ in range(count):
            start = time.perf_counter()
            result = case.run(*inputs)
            seconds.append(time.perf_counter() - start)
            is_right &= worst_error(result, expected) <= case.tolerance
            # The next launch may get this memory, and must not inherit the answer.
            result.fill_(torch.nan)
    return seconds, is_right


def first_launch(name: str, target: str) -> dict[str, Any]:
    (seconds,), is_right = _launch(name, 1, target, "isa")
    return {"seconds": seconds, "right": is_right} | clock.seconds


def later_launches(name: str, repeats: int, target: str, engine: str = "isa") -> dict[str, Any]:
    """The warm ones follow the first. The hot ones follow many more, on the engine that compiles blocks."""
    waits = LAUNCHES_BEFORE_HOT if target and engine == "isa" else 1
    seconds, is_right = _launch(name, waits + repeats, target, engine)
    warm, hot = (statistics.median(seconds[first : first + repeats]) for first in (1, waits))
    return {"first": seconds[0], "warm": warm, "hot": hot, "right": is_right}


def each_case(names: list[str], repeats: int, target: str, engine: str = "isa") -> dict[str, Any]:
    return {name: later_launches(name, repeats, target, engine) for name in names}


def cost_of_checks(name: str, repeats: int, target: str) -> float:
    """Checked and unchecked launches alternate, so that a change in the machine's speed meets both."""
    case, seconds = CHECKED_CASES[name], {"all": [], "": []}
    torch.manual_seed(0)
    inputs = case.make_inputs()
    for check in [*seconds] * (1 + repeats):
        with emu.device(target, threads=1, check=check):
            on_device = [tensor.cuda() for tensor in inputs]
            start = time.perf_counter()
            case.run(*on_device)
            seconds[check].append(time.perf_counter() - start)
    return statistics.median(seconds["all"][1:]) / statistics.median(seconds[""][1:])


def costs_of_checks(names: list[str], repeats: int, target: str) -> dict[str, float]:
    return {name: cost_of_checks(name, repeats, target) for name in names}
