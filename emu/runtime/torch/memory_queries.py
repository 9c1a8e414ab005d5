"""What torch tells of the device's memory."""

import torch

from emu.patches import Patches
from emu.runtime.active import active_options


def install(patches: Patches) -> None:
    patches.set(torch.cuda, "mem_get_info", lambda device=None: (active_options().target.memory_bytes,) * 2)
    patches.set(torch.cuda, "reset_max_memory_allocated", lambda device=None: None)
    for module in (torch.cuda, torch.accelerator):
        for name in ("empty_cache", "reset_peak_memory_stats"):
            patches.set(module, name, lambda device=None: None)
        for name in ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"):
            patches.set(module, name, lambda device=None: 0)
