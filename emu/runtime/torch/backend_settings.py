"""The GPU's libraries for BLAS and convolutions, as torch tells of them. Settings are kept, and change nothing."""

from typing import Any

import torch

from emu.patches import Patches
from emu.runtime.active import active_options
from emu.targets import MIB, Feature

_MIOPEN_VERSION, _CUDNN_VERSION = 3_005_000, 91_002

# The functions of `torch._C` that read and write each setting, and its first value.
_SETTINGS = (
    ("_cuda_get_cudnn_benchmark_limit", "_cuda_set_cudnn_benchmark_limit", 10),
    ("_cuda_get_sync_debug_mode", "_cuda_set_sync_debug_mode", 0),
    ("_cuda_tunableop_is_enabled", "_cuda_tunableop_enable", False),
    ("_cuda_tunableop_tuning_is_enabled", "_cuda_tunableop_tuning_enable", True),
)
_WORKSPACE_BYTES = {"Cublas": 32 * MIB, "CublasLt": MIB}


class _Setting:
    def __init__(self, first: Any) -> None:
        self._first = self._value = first

    def read(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        self._value = value

    def reset(self) -> None:
        self._value = self._first


def _cudnn_version() -> int:
    return _CUDNN_VERSION if active_options().target.has(Feature.NVIDIA) else _MIOPEN_VERSION


def _is_acceptable(tensor: torch.Tensor) -> bool:
    cudnn = torch.backends.cudnn
    return cudnn.enabled and tensor.is_cuda and tensor.dtype in cudnn.CUDNN_TENSOR_DTYPES


def install(patches: Patches) -> None:
    for reader, writer, first in _SETTINGS:
        setting = _Setting(first)
        patches.set(torch._C, reader, setting.read)
        patches.set(torch._C, writer, setting.write)
    for library, size in _WORKSPACE_BYTES.items():
        setting = _Setting(size)
        patches.set(torch._C, f"_cuda_get{library}WorkspaceSize", setting.read)
        patches.set(torch._C, f"_cuda_set{library}WorkspaceSize", setting.write)
        patches.set(torch._C, f"_cuda_reset{library}WorkspaceSize", setting.reset)
    patches.set(torch._C, "_cuda_clearCublasWorkspaces", lambda: None)
    # Scripts ask for a handle only to start its library early. No compiled code could use it here.
    patches.set(torch._C, "_cuda_getCurrentBlasHandle", lambda: 0)
    patches.set(torch._C, "_cuda_getCurrentSolverHandle", lambda: 0)
    patches.set(torch._C, "_has_cudnn", True)
    patches.set(torch.backends.cudnn, "version", _cudnn_version)
    patches.set(torch.backends.cudnn, "is_acceptable", _is_acceptable)
