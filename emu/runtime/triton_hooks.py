"""The changes to Triton while a device is active."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import triton
import triton.testing
from triton.compiler.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from emu.errors import UsageError
from emu.runtime.active import active_options
from emu.runtime.arrays import as_device_arguments
from emu.runtime.patches import Patches
from emu.runtime.triton_driver import EmulatedDriver, load_on_emulator

_RELEASES = ("3.6", "3.7", "3.8", "3.9")


def install(patches: Patches) -> None:
    if ".".join(triton.__version__.split(".")[:2]) not in _RELEASES:
        raise UsageError(f"Triton {triton.__version__} is not supported; use {_RELEASES[0]} to {_RELEASES[-1]}")
    if triton.knobs.runtime.interpret:
        raise UsageError("TRITON_INTERPRET is set, so kernels would run in Triton's interpreter instead; unset it")
    driver = EmulatedDriver()
    patches.set(triton.runtime.driver, "_active", driver)
    patches.set(triton.runtime.driver, "_default", driver)
    patches.set(CompiledKernel, "_init_handles", load_on_emulator)
    patches.set(JITFunction, "device_caches", _per_target("device_caches", lambda jit: defaultdict(jit.create_binder)))
    patches.set(Autotuner, "cache", _per_target("cache", lambda tuner: {}))
    patches.wrap(Autotuner, "prune_configs", _begin_tuning)
    patches.set(Autotuner, "_bench", _rank_config)
    # Our choice must not reach a real GPU through the disk.
    patches.set(Autotuner, "check_disk_cache", lambda tuner, key, configs, choose: choose())
    patches.wrap(JITFunction, "run", _with_device_arrays)
    patches.wrap(Autotuner, "run", _with_device_arrays)
    for name in ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton"):
        if hasattr(triton.testing, name):
            # Replacing the code also reaches modules that imported the function earlier.
            stand_in = _bench_graph_once if "cudagraph" in name else _bench_once
            patches.set(getattr(triton.testing, name), "__code__", stand_in.__code__)


def _per_target(name: str, create: Callable[[Any], Any]) -> property:
    """Hides an instance's cache behind one for each target, so that nothing leaks between devices."""

    def get(owner: Any) -> Any:
        caches, target = vars(owner).setdefault("_emulated_caches", {}), active_options().target.name
        if target not in caches:
            caches[target] = create(owner)
        return caches[target]

    def assign(owner: Any, value: Any) -> None:
        if name in vars(owner):
            vars(owner).setdefault("_emulated_caches", {})[active_options().target.name] = value
        else:
            vars(owner)[name] = value

    return property(get, assign)


def _with_device_arrays(run: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    return run(
        kernel, *as_device_arguments(args), **dict(zip(kwargs, as_device_arguments(kwargs.values()), strict=True))
    )


def _begin_tuning(prune: Callable[..., Any], tuner: Autotuner, keywords: dict[str, Any]) -> Any:
    tuner._has_winner = False
    return prune(tuner, keywords)


def _rank_config(tuner: Autotuner, /, *args: Any, config: triton.Config, **meta: Any) -> list[float]:
    """In place of timing: the first config that compiles and fits wins, and none is run."""
    if tuner._has_winner:
        return [math.inf] * 3
    if conflicts := meta.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}. The autotuner sets them itself.")
    keywords = meta | config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(tuner.nargs | keywords)
    # The autotuner's own hooks only restore what a run has changed.
    if tuner.user_defined_pre_hook:
        tuner.pre_hook(tuner.nargs | keywords)
    misfit = _try_loading(tuner.fn, args, keywords)
    if tuner.user_defined_post_hook:
        tuner.post_hook(tuner.nargs | keywords, exception=misfit)
    if misfit:
        return [math.inf] * 3
    tuner._has_winner = True
    return [0.0] * 3


def _try_loading(kernel: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Exception | None:
    try:
        if compiled := kernel.run(*args, **keywords | {"warmup": True}):
            compiled._init_handles()
    except (OutOfResources, CompileTimeAssertionFailure) as misfit:
        return misfit
    return None


# These two run with the globals and the default arguments of the functions that they replace.


def _bench_once(fn: Any, warmup: Any, rep: Any, grad_to_none: Any, quantiles: Any, return_mode: str) -> Any:
    import time

    from triton.testing import _summarize_statistics

    for tensor in grad_to_none or ():
        tensor.grad = None
    start = time.perf_counter()
    fn()
    return _summarize_statistics([1000 * (time.perf_counter() - start)], quantiles, return_mode)


def _bench_graph_once(fn: Any, rep: Any, grad_to_none: Any, quantiles: Any, return_mode: str) -> Any:
    from triton.testing import do_bench

    return do_bench(fn, grad_to_none=grad_to_none, quantiles=quantiles, return_mode=return_mode)
