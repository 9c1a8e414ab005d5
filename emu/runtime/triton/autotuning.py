"""Triton's autotuner without a clock: the first config that compiles and fits wins."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from emu import clock
from emu.checks.tolerance.differences import Difference, Grade
from emu.errors import KernelFault
from emu.notices import notify_once
from emu.patches import Patches
from emu.runtime.active import active_device, active_options
from emu.runtime.launch.stream import is_journaling
from emu.runtime.reporting import publish
from emu.runtime.triton.repeats import repeat_findings
from emu.runtime.triton.trials import Trial, Trials, attempt


@dataclass
class _Tuning:
    """One search, for one key."""

    untried: int
    winner: triton.Config | None = None
    baseline: Trial | None = None  # the first config that ran without a fault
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


def _tuning_of(tuner: Autotuner) -> _Tuning:
    """A subclass may time a config outside any search that we know of. That is then a search among one."""
    tuning = getattr(tuner, "_tuning", None)
    return tuning if tuning and tuning.untried else _Tuning(1)


def _rank_config(tuner: Autotuner, /, *args: Any, config: triton.Config, **meta: Any) -> list[float]:
    """In place of timing it."""
    tuning, tries_all = _tuning_of(tuner), active_options().autotune == "all"
    if conflicts := meta.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them itself.")
    if tries_all:
        # Problems are reported only after the last config.
        with clock.unstoppable() if tuning.problems else nullcontext():
            fits = _run_and_compare(tuner, tuning, config, Trials(tuner, args, meta))
    else:
        fits = tuning.winner is None and attempt(tuner, config, args, meta, runs=False).fits
    if fits and tuning.winner is None:
        tuning.winner = config
        if "autotune" in active_options().checks and not is_journaling():
            publish(active_device(), repeat_findings(tuner, config, args, meta))
    tuning.untried -= 1
    if not tuning.untried:
        tuning.baseline = None
        if tuning.problems:
            count = f"{len(tuning.problems)} autotuning config(s) of {tuner.base_fn.__name__} went wrong"
            raise KernelFault("\n".join([count, *tuning.problems]))
    return [0.0 if config is tuning.winner else math.inf] * 3


def _run_and_compare(tuner: Autotuner, tuning: _Tuning, config: triton.Config, trials: Trials) -> bool:
    """Whether the config fits, and runs without a fault."""
    try:
        trial = trials.run(config)
    except KernelFault as fault:
        tuning.problems.append(f"{config}:\n  " + str(fault).replace("\n", "\n  "))
        return False
    if trial is None:
        return False
    if tuning.baseline is None:
        tuning.baseline = trial
        return True
    heading = f"{config}:\n  disagrees with {tuning.baseline.config}"
    differences = [item for item in trials.compare(tuning.baseline, trial) if item.grade > Grade.ROUNDING or item.lean]
    # Sound configs may leave different padding beyond a tensor's ends, or different workspaces in a tuple.
    certain = [item for item in differences if item.grade is Grade.WRONG and item.view.name in trials.arguments]
    if certain:
        tuning.problems.append(f"{heading}\n  {_describe(certain[0])}")
    elif differences:
        doubt = f"an autotuning config of {tuner.base_fn.__name__} may be wrong, or may only round or pad differently"
        notify_once(f"{doubt}\n{heading}\n  {_describe(differences[0])}")
    return True


def _describe(difference: Difference) -> str:
    view, shown, first = difference.view, difference.shown, int(difference.shown[0, 0])
    wanted, got = (values[first].item() for values in difference.values)
    text = f"in {view.name}: {len(shown)} of {view.shape[0]} elements; at element {first}, {got} against {wanted}"
    if difference.doubt:
        text += f"\n  no bound can be derived: the kernel {difference.doubt}"
    if lean := difference.lean:
        text += f"\n  the differences lean one way: it is {lean.direction} in {lean.elements} elements"
    return text
