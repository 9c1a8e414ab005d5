"""The driver that Triton compiles for and launches through."""

import os
from collections.abc import Callable
from typing import Any

import triton.testing
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.compiler.compiler import CompiledKernel
from triton.runtime.errors import OutOfResources

from emu.errors import UsageError
from emu.machine.program import Program
from emu.runtime.active import active_options
from emu.runtime.launcher import Launcher


class Utilities:
    def get_device_properties(self, device: int | None = None) -> dict[str, Any]:
        target = active_options().target
        return {
            "arch": target.full_name,
            "max_shared_mem": target.lds_bytes,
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
        target = active_options().target
        return GPUTarget("hip", target.name, target.wave_size)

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


class EmulatedKernel(CompiledKernel):
    """What a compiled kernel becomes when it is loaded: it runs from its assembly, and has no module to unload."""

    def __del__(self) -> None:
        pass

    def _init_handles(self) -> None:
        if self.module is not None:
            return
        target, metadata, hooks = active_options().target, self.metadata, triton.knobs.runtime
        if metadata.arch != target.name:
            raise UsageError(f"{self.name} was compiled for {metadata.arch}, but the device is {target.name}")
        if metadata.shared > target.lds_bytes:
            raise OutOfResources(metadata.shared, target.lds_bytes, "shared memory")
        if metadata.num_warps * target.wave_size > target.max_threads:
            raise OutOfResources(metadata.num_warps * target.wave_size, target.max_threads, "threads")
        if hooks.kernel_load_start_hook is not None:
            hooks.kernel_load_start_hook(None, None, self.name, self.metadata_group, self.hash)
        program = Program(self.asm["amdgcn"], target)
        if function := getattr(getattr(self.src, "fn", None), "fn", None):
            program.move_source(os.path.abspath(function.__code__.co_filename))
        self._run = Launcher(program, self.src, metadata)
        self.n_regs = program.assembly.metadata[".vgpr_count"]
        self.n_spills = program.assembly.metadata[".private_segment_fixed_size"] // 4
        self.n_max_threads = program.assembly.metadata[".max_flat_workgroup_size"]
        self.module: int = id(program)
        self.function = self.module
        if hooks.kernel_load_end_hook is not None:
            hooks.kernel_load_end_hook(self.module, self.function, self.name, self.metadata_group, self.hash)


def load_on_emulator(kernel: CompiledKernel) -> None:
    """In place of `CompiledKernel._init_handles`, which gives a driver the binary but not the assembly."""
    if kernel.module is not None:
        raise UsageError(f"{kernel.name} is already loaded on a real GPU; compile it inside `emu.device`")
    kernel.__class__ = EmulatedKernel
    kernel._init_handles()
