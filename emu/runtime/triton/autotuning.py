"""Triton's autotuner without a clock: the first config that compiles and fits wins."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources

from emu.errors import KernelFault
from emu.machine.memory.journal import Journal
from emu.patches import Patches
from emu.runtime.active import active_options
from emu.runtime.disagreement import Outputs, describe_disagreement
from emu.runtime.launch.arguments import find_tensor
from emu.runtime.launch.stream import journaling


@dataclass
class _Tuning:
    """One search, for one key."""

    untried: int
    winner: triton.Config | None = None
    baseline: tuple[triton.Config, Outputs] | None = None  # the first config that ran without a fault
    problems: list[str] = field(default_factory=list)


def install(patches: Patches) -> None:
    patches.wrap(Autotuner, "prune_configs", _begin_tuning)
    patches.set(Autotuner, "_bench", _rank_config)
    # Our choice must not reach a real GPU through the disk.
    patches.set(Autotuner, "check_disk_cache", lambda tuner, key, configs, choose: choose())


def _begin_tuning(prune: Callable[..., Any], tuner: Autotuner, keywords: dict[str, Any]) -> Any:
    configs = prune(tuner, keywords)
    tuner._tuning = _Tuning(len(configs))
    return configs


def _rank_config(tuner: Autotuner, /, *args: Any, config: triton.Config, **meta: Any) -> list[float]:
    """In place of timing it."""
    tuning, tries_all = tuner._tuning, active_options().autotune == "all"
    if conflicts := meta.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them itself.")
    keywords = meta | config.all_kwargs()
    if tries_all:
        fits = _run_and_compare(tuner, tuning, config, args, keywords)
    else:
        fits = tuning.winner is None and _attempt(tuner, config, args, keywords, runs=False)
    if fits and tuning.winner is None:
        tuning.winner = config
    tuning.untried -= 1
    if not tuning.untried:
        tuning.baseline = None
        if tuning.problems:
            count = f"{len(tuning.problems)} autotuning config(s) of {tuner.base_fn.__name__} went wrong"
            raise KernelFault("\n".join([count, *tuning.problems]))
    return [0.0 if config is tuning.winner else math.inf] * 3


def _attempt(tuner: Autotuner, config: triton.Config, args: Any, keywords: dict[str, Any], runs: bool) -> bool:
    """Whether the config compiles and fits."""
    arguments, misfit = tuner.nargs | keywords, None
    if config.pre_hook:
        config.pre_hook(arguments)
    # The autotuner's own hooks reset and restore tensors around a run.
    if tuner.user_defined_pre_hook:
        tuner.pre_hook(arguments)
    elif runs:
        tuner.pre_hook(arguments, reset_only=True)
    try:
        if compiled := tuner.fn.run(*args, **keywords | {"warmup": not runs}):
            getattr(compiled, "require_fit", compiled._init_handles)()
    except (OutOfResources, CompileTimeAssertionFailure) as error:
        misfit = error
    if tuner.user_defined_post_hook:
        tuner.post_hook(arguments, exception=misfit)
    return misfit is None


def _run_and_compare(
    tuner: Autotuner, tuning: _Tuning, config: triton.Config, args: Any, keywords: dict[str, Any]
) -> bool:
    journal = Journal()
    found = {name: (find_tensor(name, value), value) for name, value in (tuner.nargs | keywords).items()}
    tensors = [
        (tensor, str(getattr(value, "dtype", None) or value.base.dtype)) for tensor, value in found.values() if tensor
    ]
    for tensor, _ in tensors:
        journal.note(tensor.allocation)
    try:
        with journaling(journal):
            fits = _attempt(tuner, config, args, keywords, runs=True)
    except KernelFault as fault:
        tuning.problems.append(f"{config}:\n  " + str(fault).replace("\n", "\n  "))
        return False
    finally:
        outputs = Outputs(tensors, journal.contents())
        journal.take_back()
    if fits and tuning.baseline is None:
        tuning.baseline = config, outputs
    elif fits and tuning.baseline and (difference := describe_disagreement(outputs, tuning.baseline[1])):
        tuning.problems.append(f"{config}:\n  disagrees with {tuning.baseline[0]}\n  {difference}")
    return fits
