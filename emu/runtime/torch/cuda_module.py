"""`torch.cuda` for one GPU whose work is always finished by the time a call returns."""

import time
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
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": Stream,
        "stream": _scope,
        "current_stream": lambda device=None: stream,
        "default_stream": lambda device=None: stream,
    }
    replacements |= dict.fromkeys(("init", "synchronize", "set_stream", "ipc_collect"), _nothing)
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
