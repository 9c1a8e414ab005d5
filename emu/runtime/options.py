"""The options of `emu.device`, `emu run` and `pytest --emu`, checked in one place."""

import operator
import os
from dataclasses import dataclass
from typing import Any

from emu.errors import UsageError
from emu.targets import Target, find_target

DEFAULT_TARGET = "gfx942"
DEFAULT_BUDGET = 250_000_000

_PLANNED_CHECKS = ("all", "race", "wait", "init", "sync", "hint")


@dataclass(frozen=True)
class Options:
    target: Target
    engine: str
    autotune: str
    seed: int
    threads: int
    budget: int
    for_real_gpu: bool = False  # the program was written for one, so what one would refuse draws a warning


def make_options(
    target: str = DEFAULT_TARGET,
    *,
    engine: str | None = None,
    check: Any = None,
    seed: int = 0,
    threads: int | None = None,
    autotune: str = "first",
    budget: int = DEFAULT_BUDGET,
    **unknown: Any,
) -> Options:
    if unknown:
        raise UsageError(f"unknown option {', '.join(map(repr, unknown))}")
    found = find_target(target)
    engine = ("isa" if found.runs_assembly else "tl") if engine is None else engine
    _require_choice("engine", engine, ("isa", "tl"), ())
    if engine == "isa" and not found.runs_assembly:
        raise UsageError(f"{found.name} runs only on the tl engine: its instructions are not emulated")
    _require_choice("autotune", autotune, ("first", "all"), ())
    for name in check if isinstance(check, list | tuple | set) else str(check or "").split(","):
        if name:
            _require_choice("check", name, (), _PLANNED_CHECKS)
    threads = _usable_cores() if threads is None else threads
    return Options(
        found,
        engine,
        autotune,
        _integer("seed", seed, 0),
        _integer("threads", threads, 1),
        _integer("budget", budget, 1),
    )


def _require_choice(option: str, value: str, available: tuple[str, ...], planned: tuple[str, ...]) -> None:
    offer = f"it has: {', '.join(available)}" if available else "only bounds are checked, and they always are"
    if value in planned:
        raise UsageError(f"{option} {value!r} is not supported by this version; {offer}")
    if value not in available:
        raise UsageError(f"unknown {option} {value!r} in this version; {offer}")


def _integer(option: str, value: Any, lowest: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value < 1 << 63:
        raise UsageError(f"{option} must be an integer from {lowest} to 2**63 - 1, not {value!r}")
    return operator.index(value)


def _usable_cores() -> int:
    # pytest-xdist already has a process on each core.
    return 1 if "PYTEST_XDIST_WORKER" in os.environ else len(os.sched_getaffinity(0))
