"""Hears of each kernel launch, on a real GPU or on the emulator."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from triton.compiler.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner

from emu.checks.tolerance.views import View
from emu.compiler.signature import Parameter, flat_arguments, map_arguments
from emu.errors import UsageError
from emu.golden.capture.launches import CapturedLaunch, Descriptor, Kernel, Origin
from emu.golden.capture.sources import source_of
from emu.golden.capture.storages import Storages
from emu.notices import notify_once
from emu.patches import Patches
from emu.runtime.active import active_options, is_emulating, is_replaying
from emu.runtime.triton.kernels import UncompiledKernel

# Options that mean the same for every target that knows them.
_OPTIONS = "num_warps num_stages num_ctas waves_per_eu matrix_instr_nonkdim kpack enable_fp_fusion debug maxnreg"
_OPTIONS += " sanitize_overflow allow_flush_denorm launch_cooperative_grid schedule_hint"
_METADATA = "shared tensordesc_meta global_scratch_size profile_scratch_size"


def require_gpu() -> None:
    try:
        import torch
    except ImportError:
        raise UsageError(
            "there is no GPU to use: that needs a ROCm or CUDA build of torch, and torch is missing"
        ) from None
    if is_emulating() or not torch.cuda.is_available():
        reason = "an emulated device is active" if is_emulating() else f"torch {torch.__version__} sees none"
        raise UsageError(f"there is no GPU to use: {reason}")


def current_origin() -> Origin:
    if is_emulating():
        options = active_options()
        return Origin(
            "emulator", options.target.name, f"emulated {options.target.product}", options.engine, options.seed
        )
    import torch
    import triton

    target = triton.runtime.driver.active.get_current_target()
    return Origin("gpu", f"sm{target.arch}" if target.backend == "cuda" else target.arch, torch.cuda.get_device_name())


def _describe_kernel(compiled: Any) -> Kernel:
    source, function = compiled.src, getattr(compiled.src, "fn", None)
    is_compiled = not isinstance(compiled, UncompiledKernel)
    known = compiled.metadata._asdict() if is_compiled else vars(compiled.metadata)
    return Kernel(
        compiled.name,
        current_origin(),
        {str(name): kind for name, kind in source.signature.items()},
        getattr(source, "constants", {}),
        getattr(source, "attrs", {}),
        {name: known[name] for name in _OPTIONS.split() if name in known},
        source_of(function) if function is not None else None,
        (compiled.asm.get("amdgcn") or compiled.asm.get("ptx", "")) if is_compiled else "",
        {name: known[name] for name in _METADATA.split() if name in known},
        function,
    )


def _describe_argument(storages: Storages, parameter: Parameter, value: Any) -> Any:
    if parameter.is_constant:
        return None
    if parameter.is_pointer:
        view = storages.view(parameter.name, parameter.element, value)
        return view or int(value.data_ptr() if hasattr(value, "data_ptr") else value or 0)
    if not parameter.is_descriptor:
        return int(value) if parameter.is_integer else float(value)
    base = storages.view(parameter.name, parameter.element, value.base)
    if base is None:
        raise UsageError(f"the descriptor {parameter.name} has no tensor as its base, so the launch cannot be captured")
    shape, strides, block = (tuple(map(int, row)) for row in (value.shape, value.strides, value.block_shape))
    return Descriptor(base, shape, strides, block, value.padding, getattr(value, "round_f32_to_tf32", None))


def _possible_pointers(kernel: Kernel, arguments: tuple[Any, ...], memory: Any) -> Iterator[Any]:
    for _, value in flat_arguments(kernel.signature, arguments):
        if isinstance(value, View) and value.type in ("i64", "u64"):
            yield value.of(memory)
        elif isinstance(value, int) and value > 0:
            yield np.array(value, np.uint64)


class _Capture:
    def __init__(self, on_launch: Callable[[CapturedLaunch], None]) -> None:
        self._on_launch = on_launch
        self._kernels: weakref.WeakKeyDictionary[Any, Kernel] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()
        self._pauses = 0
        self._pid = os.getpid()

    def unheard(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls something whose launches are not the program's, such as the autotuner's trials."""
        with self._lock:
            self._pauses += 1
            try:
                return function(*args, **kwargs)
            finally:
                self._pauses -= 1

    def launch(self, compiled: Any, run: Callable[..., Any], *given: Any) -> Any:
        if os.getpid() != self._pid:
            return run(*given)  # a forked child would write into its parent's recording
        with self._lock:
            if self._pauses or is_replaying() or not all(given[:3]):
                return run(*given)
            if (
                (torch := sys.modules.get("torch"))
                and torch.cuda.is_available()
                and torch.cuda.is_current_stream_capturing()
            ):
                notify_once("launches in a CUDA graph are not captured")
                return run(*given)
            if compiled not in self._kernels or self._kernels[compiled].origin != current_origin():
                self._kernels[compiled] = _describe_kernel(compiled)
            kernel, storages = self._kernels[compiled], Storages()
            arguments = map_arguments(partial(_describe_argument, storages), kernel.signature, given[9:])
            before = storages.read()
            reached = storages.follow_pointers(list(_possible_pointers(kernel, arguments, before)), before)
            result = run(*given)
            if isinstance(compiled, UncompiledKernel) and compiled._run.obstacle and not kernel.assembly:
                kernel = self._kernels[compiled] = _describe_kernel(compiled._compiled)
            grid = int(given[0]), int(given[1]), int(given[2])
            self.unheard(
                self._on_launch, CapturedLaunch(kernel, grid, arguments, tuple(reached), before, storages.read())
            )
            return result


@contextmanager
def capturing(on_launch: Callable[[CapturedLaunch], None]) -> Iterator[None]:
    """`on_launch` is called after each launch that ends well."""
    capture, launcher_of = _Capture(on_launch), CompiledKernel.run.fget
    with Patches() as patches:
        patches.set(
            CompiledKernel, "run", property(lambda kernel: partial(capture.launch, kernel, launcher_of(kernel)))
        )
        patches.wrap(Autotuner, "_bench", capture.unheard)
        yield
