"""Turns traced functions into machine code for this host."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from emu import clock
from emu.errors import UnsupportedError
from emu.native import background
from emu.native import cache as disk
from emu.native.function import Function
from emu.native.remembered import source_digest

Tracer = Callable[[Function], None]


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
        if features.get("avx"):
            features["vzeroupper"] = False  # it is slow, and only a return to Python needs it
        self._feature_text = ",".join(("+" if on else "-") + name for name, on in sorted(features.items()))
        self._machine = self._make_machine()
        self._data_layout = str(self._machine.target_data)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._make_machine())
        host = (llvmlite.__version__, self._machine.triple, llvm.get_host_cpu_name())
        self._salt = repr((host, self._feature_text, source_digest()))
        self._addresses: dict[str, int] = {}
        self._absent: set[str] = set()  # keys that were not on disk
        self._submitted: set[str] = set()  # keys that went to the background
        self._lock, self._llvm_lock = threading.Lock(), threading.Lock()
        # A child must not inherit the engine halfway through another thread's compilation.
        for lock in (self._llvm_lock, self._lock):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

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
        if key not in self._addresses:
            with clock.uncounted(), self._lock:
                self._load(key, self._object_code(key, lambda: self._text(key, parameter_count, trace)))
        return self._addresses[key]

    def known_address(self, key: str) -> int | None:
        """If the function can be had without compiling."""
        if key not in self._addresses:
            if key in self._absent or (code := disk.read(self._name(key))) is None:
                self._absent.add(key)
                return None
            with self._lock:
                self._load(key, code)
        return self._addresses[key]

    def prepare(self, key: str, parameter_count: int, trace: Tracer) -> None:
        """Compiles on another thread, after which the address is known. Tracing needs the GIL, and is done here."""
        if key not in self._addresses and key not in self._submitted:
            with clock.uncounted():
                text = self._text(key, parameter_count, trace)
            self._submitted.add(key)
            background.submit(partial(self._prepare, key, text))

    def callable(self, key: str, parameter_count: int, trace: Tracer) -> Callable[..., int]:
        """A function for Python to call. It runs without the GIL."""

        def trace_entry(function: Function) -> None:
            function.returns_to_python = True
            trace(function)

        prototype = ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_uint64] * parameter_count)
        return prototype(self.address(key, parameter_count, trace_entry))

    def _prepare(self, key: str, text: str) -> None:
        if key not in self._addresses:
            code = self._object_code(key, lambda: text)
            with self._lock:
                self._load(key, code)

    def _name(self, key: str) -> str:
        return "f" + hashlib.sha256((self._salt + key).encode()).hexdigest()[:40]

    def _text(self, key: str, parameter_count: int, trace: Tracer) -> str:
        function = Function(self._name(key), parameter_count, self.cpu_features)
        trace(function)
        return function.module_text()

    def _object_code(self, key: str, text: Callable[[], str]) -> bytes:
        name = self._name(key)
        if (code := disk.read(name)) is None:
            with disk.locked(name):
                if (code := disk.read(name)) is None:
                    code = self._compile(text())
                    disk.write(name, code)
        return code

    def _load(self, key: str, code: bytes) -> None:
        if key not in self._addresses:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
            self._addresses[key] = self._engine.get_function_address(self._name(key))

    def _compile(self, text: str) -> bytes:
        with self._llvm_lock, llvm.parse_assembly(text) as module:
            module.triple, module.data_layout = self._machine.triple, self._data_layout
            module.verify()
            # Traced code is already vectorised and inlined; the full pipeline would only cost time.
            with llvm.create_new_module_pass_manager() as passes, llvm.create_pipeline_tuning_options() as tuning:
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                passes.add_instruction_combine_pass()
                with llvm.create_pass_builder(self._machine, tuning) as builder:
                    passes.run(module, builder)
            return bytes(self._machine.emit_object(module))


@cache
@clock.uncounted()
def host_compiler() -> Compiler:
    return Compiler(("avx512", "avx10") if os.environ.get("EMU_AVX512") == "0" else ())
