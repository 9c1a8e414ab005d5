"""Times one kernel in this process, on the emulator or, under TRITON_INTERPRET=1, in Triton's interpreter."""

import os
import statistics
import time
from contextlib import nullcontext

import torch

import emu
from kernels.verify import worst_error
from tools.benchmarks.cases import CASES


def time_case(name: str, repeats: int, target: str) -> dict[str, float | bool | None]:
    case, interprets = CASES[name], os.environ.get("TRITON_INTERPRET") == "1"
    torch.manual_seed(0)
    inputs = case.make_inputs()
    expected = case.reference(*inputs)
    seconds, is_right = [], True
    with nullcontext() if interprets else emu.device(target, threads=1):
        inputs = [tensor.to("cpu" if interprets else "cuda") for tensor in inputs]
        for _ in range(1 + repeats):
            start = time.perf_counter()
            result = case.run(*inputs)
            seconds.append(time.perf_counter() - start)
            is_right &= worst_error(result, expected) <= case.tolerance
            # The next launch may get this memory, and must not inherit the answer.
            result.fill_(torch.nan)
    return {"first": seconds[0], "warm": statistics.median(seconds[1:]) if repeats else None, "right": is_right}


def cost_of_checks(name: str, repeats: int, target: str) -> float:
    """Checked and unchecked launches alternate, so that a change in the machine's speed meets both."""
    case, seconds = CASES[name], {"all": [], "": []}
    torch.manual_seed(0)
    inputs = case.make_inputs()
    for check in [*seconds] * (1 + repeats):
        with emu.device(target, threads=1, check=check):
            on_device = [tensor.cuda() for tensor in inputs]
            start = time.perf_counter()
            case.run(*on_device)
            seconds[check].append(time.perf_counter() - start)
    return statistics.median(seconds["all"][1:]) / statistics.median(seconds[""][1:])
