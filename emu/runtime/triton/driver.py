"""The driver that Triton compiles for and launches through."""

from collections.abc import Callable
from typing import Any

import triton.testing
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase

from emu.compiler.targets import compiler_target
from emu.errors import UsageError
from emu.runtime.active import active_options


class Utilities:
    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        target = active_options().target
        return {
            "arch": target.full_name,
            "max_shared_mem": target.shared_bytes,
            "max_num_regs": target.registers_per_unit // 2,  # HIP leaves out the accumulation registers
            "multiprocessor_count": target.compute_units,
            "warpSize": target.wave_size,
            "max_threads_per_sm": target.threads_per_unit,
            "cooperativeLaunch": 1,
            # Nominal, for scripts that divide by them. Nothing is timed.
            "sm_clock_rate": 2_100_000,
            "mem_clock_rate": 1_300_000,
            "mem_bus_width": 8192,
        }


class EmulatedDriver(DriverBase):
    utils = Utilities()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return compiler_target(active_options().target)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        if device != 0:
            raise UsageError(f"invalid device ordinal {device}: there is one emulated GPU")

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return active_options().target.version

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def map_python_to_cpp_type(self, ty: str) -> str:
        from triton.backends.amd.driver import ty_to_cpp

        return str(ty_to_cpp(ty))

    def get_benchmarker(self) -> Callable[..., Any]:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        import torch

        return torch.empty(1, dtype=torch.int32, device="cuda")

    def clear_cache(self, cache: Any) -> None:
        """There is no cache to clear."""
