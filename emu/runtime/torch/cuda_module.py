"""`torch.cuda` for one GPU whose work is always finished by the time a call returns."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from emu.patches import Patches
from emu.runtime.active import active_options
from emu.runtime.torch.graphs import is_capturing
from emu.runtime.torch.placement import CUDA, names_device
from emu.targets import Feature

_HIP_VERSION, _CUDA_VERSION = "7.0.0", "12.8"

# Functions of `torch.accelerator`, and those of `torch.cuda` that stand in for them.
_ACCELERATOR_FUNCTIONS = {
    "is_available": "is_available",
    "device_count": "device_count",
    "device_index": "device",
    "get_device_capability": "get_device_capability",
    "current_device_index": "current_device",
    "current_device_idx": "current_device",
    "set_device_index": "set_device",
    "set_device_idx": "set_device",
    "current_stream": "current_stream",
    "set_stream": "set_stream",
    "synchronize": "synchronize",
    "empty_cache": "empty_cache",
    "reset_peak_memory_stats": "reset_peak_memory_stats",
    "memory_allocated": "memory_allocated",
    "max_memory_allocated": "max_memory_allocated",
    "memory_reserved": "memory_reserved",
    "max_memory_reserved": "max_memory_reserved",
}


def _nothing(*args: Any, **kwargs: Any) -> None:
    """For calls that wait for, free or annotate something that does not exist here."""


class Event:
    """Times the emulator, not a GPU."""

    device = CUDA
    wait = synchronize = _nothing

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._recorded: float | None = None

    def record(self, stream: Any = None) -> None:
        self._recorded = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        if self._recorded is None or end_event._recorded is None:
            raise RuntimeError("Both events must be recorded before calculating elapsed time.")
        return 1000 * (end_event._recorded - self._recorded)


class Stream(nullcontext[Any]):
    device, device_index, cuda_stream, stream_id, priority = CUDA, 0, 0, 0, 0
    synchronize = wait_event = wait_stream = _nothing

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return is_capturing()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


def _properties(device: Any = None) -> SimpleNamespace:
    names_device(device)
    target = active_options().target
    return SimpleNamespace(
        name=f"{target.product} (emulated)",
        gcnArchName=target.full_name,
        major=target.version[0],
        minor=target.version[1],
        total_memory=target.memory_bytes,
        multi_processor_count=target.compute_units,
        warp_size=target.wave_size,
        max_threads_per_block=target.max_threads,
        max_threads_per_multi_processor=target.threads_per_unit,
        regs_per_multiprocessor=target.registers_per_unit // 2,
        shared_memory_per_block=target.shared_bytes,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes,
        L2_cache_size=4 << 20,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


class DeviceScope(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()
        _select(device)


def _select(device: Any) -> None:
    if device != -1:
        names_device(device)


def _scope(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    return nullcontext()


def _with_host_autocast(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    on_host = ["cpu" if isinstance(arg, str) and arg == "cuda" else arg for arg in args]
    return original(*on_host, **kwargs)


def _start_autocast(
    start: Callable[..., None], scope: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    if device_type == "cuda":
        device_type, dtype = "cpu", dtype or torch.float16
    start(scope, device_type, dtype, *args, **kwargs)


def name_vendor(patches: Patches) -> None:
    """For each device, since a nested one may have another."""
    is_nvidia = active_options().target.has(Feature.NVIDIA)
    patches.set(torch.version, "hip", None if is_nvidia else _HIP_VERSION)
    patches.set(torch.version, "cuda", _CUDA_VERSION if is_nvidia else None)


def _cuda_replacements() -> dict[str, Any]:
    stream = Stream()
    replacements: dict[str, Any] = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": _select,
        "device": DeviceScope,
        "device_of": _scope,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties(device).name,
        "get_device_capability": lambda device=None: active_options().target.version,
        "get_arch_list": lambda: [active_options().target.name],
        "mem_get_info": lambda device=None: (_properties(device).total_memory,) * 2,
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": Stream,
        "stream": _scope,
        "current_stream": lambda device=None: stream,
        "default_stream": lambda device=None: stream,
    }
    idle = (
        "init",
        "synchronize",
        "set_stream",
        "empty_cache",
        "ipc_collect",
        "reset_peak_memory_stats",
        "reset_max_memory_allocated",
    )
    replacements |= dict.fromkeys(idle, _nothing)
    untracked = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
    replacements |= dict.fromkeys(untracked, lambda device=None: 0)
    return replacements


def install(patches: Patches) -> None:
    replacements = _cuda_replacements()
    for name, value in replacements.items():
        patches.set(torch.cuda, name, value)
    # torch's own optimisers ask these, and a CUDA build would pass the question on to its driver.
    patches.set(torch.accelerator, "current_accelerator", lambda check_available=False: torch.device("cuda"))
    for name, cuda_name in _ACCELERATOR_FUNCTIONS.items():
        if hasattr(torch.accelerator, name):  # releases differ in which they have
            patches.set(torch.accelerator, name, replacements[cuda_name])
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _nothing)
    patches.wrap(torch.autocast, "__init__", _start_autocast)
    patches.wrap(torch, "get_autocast_dtype", _with_host_autocast)
    patches.wrap(torch, "is_autocast_enabled", lambda ask, device_type="cuda": _with_host_autocast(ask, device_type))
