"""Compiles the configs of an autotuned kernel side by side into Triton's cache, before they are tried in turn."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from typing import Any

import triton
from triton.compiler.compiler import compile as tritons_compile
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from emu import clock
from emu.compiler.releases import compiles_on_threads
from emu.runtime.active import active_options
from emu.runtime.triton.compilation import compile_once


class _Gathering(threading.local):
    jobs: list[Callable[[], Any]] | None = None


_gathering = _Gathering()


def is_gathering() -> bool:
    return _gathering.jobs is not None


def gather(
    function: JITFunction, key: Any, signature: Any, device: int, constants: Any, options: Any, attrs: Any, warmup: bool
) -> None:
    """In place of `JITFunction._do_compile`, while `is_gathering`."""
    assert _gathering.jobs is not None
    source = function.ASTSource(function, signature, constants, attrs)
    target = triton.runtime.driver.active.get_current_target()
    _gathering.jobs.append(partial(compile_once, tritons_compile, source, target=target, options=vars(options)))


def _would_be_noticed(tuner: Autotuner) -> bool:
    """By a hook of the program's, or by a wrapper that may do anything when it is run."""
    function = tuner.fn
    while type(function) is triton.runtime.Heuristics:
        function = function.fn
    knobs = triton.knobs
    hooks = knobs.runtime.jit_cache_hook, knobs.compilation.listener, knobs.runtime.add_stages_inspection_hook
    return not isinstance(function, JITFunction) or bool(function.pre_run_hooks) or any(hooks)


def _jobs_for(tuner: Autotuner, configs: Sequence[Any], args: Any, meta: dict[str, Any]) -> list[Callable[[], Any]]:
    jobs: list[Callable[[], Any]] = []
    _gathering.jobs = jobs
    try:
        # A config's own hook may change the arguments, and with them the kernel.
        for config in (config for config in configs if not config.pre_hook):
            with suppress(Exception):  # the config's trial meets it again
                tuner.fn.run(*args, **meta | config.all_kwargs() | {"warmup": True})
    finally:
        _gathering.jobs = None
    return jobs


@clock.charged_to(clock.COMPILER)
def compile_ahead(tuner: Autotuner, configs: Sequence[Any], args: Any, meta: dict[str, Any]) -> None:
    """It returns only once all have ended, since the tl engine changes parts of Triton that the compiler uses."""
    threads = active_options().threads
    if threads == 1 or not compiles_on_threads() or triton.knobs.compilation.always_compile or _would_be_noticed(tuner):
        return
    if len(jobs := _jobs_for(tuner, configs, args, meta)) < 2:
        return
    pool = ThreadPoolExecutor(threads, "emu-compile")
    try:
        # No result is read, so an error is left to the trial here too.
        for _ in as_completed([pool.submit(job) for job in jobs]):
            clock.stopping_point()
    finally:
        pool.shutdown(cancel_futures=True)
