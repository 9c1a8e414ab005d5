"""`emu.device`: puts an emulated GPU behind Triton and torch, and takes it away again."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from emu.machine.memory.address_space import DEVICE_ADDRESSES, Addresses
from emu.machine.memory.global_memory import Watch
from emu.patches import Patches
from emu.profile.tally import Tally
from emu.runtime.active import DEVICES, Device
from emu.runtime.options import DEFAULT_BUDGET, DEFAULT_TARGET, Options, make_options
from emu.runtime.triton import hooks

_installed = Patches()  # while any device is active
_lock = threading.RLock()


def device(
    target: str = DEFAULT_TARGET,
    *,
    engine: str | None = None,
    check: str | Sequence[str] | None = None,
    seed: int = 0,
    threads: int | None = None,
    autotune: str = "first",
    budget: int = DEFAULT_BUDGET,
    **unknown: Any,
) -> AbstractContextManager[Device]:
    """Inside the `with` block, Triton kernels run on an emulated `target`, and torch has a `cuda` device.

    engine: "isa" executes the compiled assembly, and is the default; "tl" runs the kernel's Python.
    check: "all", or some of "race", "wait", "init", "sync" and "hint". A launch's findings are in its record.
    seed: 0 starts workgroups and waves in their natural order; any other value shuffles them, repeatably.
    threads: host threads for a launch; all cores by default. Results do not depend on it.
    autotune: "first" takes the first config that fits; "all" also runs the others, and compares their results.
    budget: instructions that one program (workgroup) may run before it counts as an endless loop.
    """
    options = make_options(
        target, engine=engine, check=check, seed=seed, threads=threads, autotune=autotune, budget=budget, **unknown
    )
    return activated(options)


def stand_in_device(tally: Tally, **options: Any) -> AbstractContextManager[Device]:
    """For the front ends, which run programs that do not know of the emulator."""
    return activated(replace(make_options(**options), for_real_gpu=True), tally)


@contextmanager
def replaying_device(
    options: Options, addresses: Addresses, watch: Watch | None, tally: Tally | None
) -> Iterator[Device]:
    """Its kernels reach only the given memory, and torch is left alone."""
    with activated(options, tally, with_torch=False) as gpu:
        gpu._addresses, gpu._watch = addresses, watch
        yield gpu


@contextmanager
def activated(options: Options, tally: Tally | None = None, with_torch: bool = True) -> Iterator[Device]:
    gpu = Device(options, tally)
    with ExitStack() as undo:
        with _lock:
            DEVICES.append(gpu)
            undo.callback(_deactivate, gpu)
            if len(DEVICES) == 1:
                DEVICE_ADDRESSES.rewind()
                hooks.install(_installed)
            if with_torch and _has_torch():
                from emu.runtime.torch import cuda_module, install, mode

                if len(DEVICES) == 1:
                    install.install(_installed)
                cuda_module.name_vendor(undo.enter_context(Patches()))
                undo.enter_context(mode.on_this_thread())
        yield gpu


@cache
def _has_torch() -> bool:
    try:
        import torch  # noqa: F401
    except ImportError:
        return False
    return True


def _deactivate(gpu: Device) -> None:
    with _lock:
        DEVICES.remove(gpu)
        if not DEVICES:
            _installed.close()
