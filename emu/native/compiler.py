"""Turns traced functions into machine code for this host."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from emu.errors import UnsupportedError
from emu.native import cache as disk
from emu.native.function import Function

Tracer = Callable[[Function], None]

_NEVER_TRACED = (
    "checks",
    "cli",
    "clock.py",
    "pytest_plugin",
    "compiler",
    "golden",
    "layout_debugger",
    "patches",
    "profile",
    "runtime",
    "tl_interpreter",
)


class Compiler:
    """Compiles each function once per process, and keeps its object code on disk."""

    def __init__(self, without: tuple[str, ...] = ()) -> None:
        """`without` holds prefixes of CPU features to leave unused, such as "avx512"."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = {name: on and not name.startswith(without) for name, on in llvm.get_host_cpu_features().items()}
        if not all(features.get(name, True) for name in ("f16c", "fma")):
            raise UnsupportedError("the emulator needs a CPU with F16C and FMA (any x86 with AVX2)")
        self.cpu_features = frozenset(name for name, on in features.items() if on)
        self._feature_text = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
        self._machine = self._make_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._make_machine())
        host = (llvmlite.__version__, np.__version__, self._machine.triple, llvm.get_host_cpu_name())
        self._salt = repr((host, self._feature_text, _source_digest()))
        self._addresses: dict[str, int] = {}
        self._lock = threading.Lock()
        # A child must not inherit the engine halfway through another thread's compilation.
        release = self._lock.release
        os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def _make_machine(self) -> Any:
        # Large mappings can put code and its constants further apart than a 32-bit offset reaches.
        return llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=self._feature_text,
            opt=2,
            reloc="static",
            codemodel="large",
            jit=True,
        )

    def address(self, key: str, parameter_count: int, trace: Tracer) -> int:
        """The entry point of the function that `trace` builds. Equal keys must mean equal functions."""
        with self._lock:
            if key not in self._addresses:
                name = "f" + hashlib.sha256((self._salt + key).encode()).hexdigest()[:40]
                code = disk.read(name)
                if code is None:
                    function = Function(name, parameter_count, self.cpu_features)
                    trace(function)
                    code = self._compile(function)
                    disk.write(name, code)
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[key] = self._engine.get_function_address(name)
            return self._addresses[key]

    def callable(self, key: str, parameter_count: int, trace: Tracer) -> Callable[..., int]:
        """The same function for Python to call. It runs without the GIL."""
        prototype = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_uint64] * parameter_count)
        return prototype(self.address(key, parameter_count, trace))

    def _compile(self, function: Function) -> bytes:
        module = llvm.parse_assembly(function.module_text())
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        # Traced code is already vectorised and inlined; the full pipeline would only cost time.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options()))
        return bytes(self._machine.emit_object(module))


@cache
def host_compiler() -> Compiler:
    return Compiler()


def _source_digest() -> str:
    """Stands for everything a tracer can do, so that no edit or upgrade meets stale code."""
    digest = hashlib.sha256()
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*.py")):
        if path.relative_to(package).parts[0] not in _NEVER_TRACED:
            digest.update(path.read_bytes())
    return digest.hexdigest()
