"""What Triton's compiler is spared, and that nobody who shares its cache or asks for a binary can tell."""

import copy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.amd.compiler import HIPBackend
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import emu
from tests.support.release import RELEASE

pytestmark = pytest.mark.each_release


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return tmp_path / "triton"


@triton.jit
def fill(out, VALUE: tl.constexpr):
    tl.static_assert(VALUE != 13)
    tl.store(out, VALUE)


@triton.jit
def with_assembly(out, VALUE: tl.constexpr):
    tl.store(out, tl.inline_asm_elementwise(VALUE, "=v,v", [tl.load(out)], tl.int32, is_pure=True, pack=1))


def compiled(kernel=fill, value=7):
    source = ASTSource(kernel, {"out": "*i32", "VALUE": "constexpr"}, {"VALUE": value})
    return triton.compile(source, GPUTarget("hip", "gfx942", 64))


def launched():
    out = np.zeros(1, np.int32)
    with emu.device():
        kernel = compiled()
        kernel[(1, 1, 1)](out, 7)
    assert out == [7]
    return kernel


def test_a_launch_makes_no_binary_and_a_gpu_still_gets_one(folder):
    ours, cached = launched(), launched()
    assert not list(folder.glob("*/*.hsaco"))
    theirs = compiled()
    assert theirs.kernel.startswith(b"\x7fELF") and len(list(folder.glob("*/*.hsaco"))) == 1
    for kernel in (ours, cached, launched()):
        assert kernel.metadata == theirs.metadata and kernel.asm == theirs.asm


def test_a_kernel_without_its_binary_is_still_found_in_the_cache(monkeypatch):
    launched()
    monkeypatch.delattr(HIPBackend, "make_ttir")
    launched()


@pytest.mark.parametrize(
    "ask",
    [
        lambda kernel: kernel.kernel,
        lambda kernel: kernel.asm["hsaco"],
        lambda kernel: kernel.asm.get("hsaco"),
        lambda kernel: dict(kernel.asm)["hsaco"],
        lambda kernel: {**kernel.asm}["hsaco"],
        lambda kernel: dict(kernel.asm.items())["hsaco"],
        lambda kernel: list(kernel.asm.values())[-1],
        lambda kernel: copy.deepcopy(kernel.asm)["hsaco"],
        lambda kernel: Path(kernel.metadata_group["fill.hsaco"]).read_bytes(),
    ],
)
def test_each_way_to_the_binary_leads_to_tritons(ask):
    assert ask(launched()) == compiled().kernel


def test_a_listener_hears_of_the_binary(monkeypatch):
    launched()
    heard = []
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **facts: heard.extend(facts["metadata_group"]))
    launched()
    assert "fill.hsaco" in heard


def test_inline_assembly_is_assembled_at_once(gpu, folder):
    compiled(with_assembly, "v_mov_b32 $0, $1")
    assert list(folder.glob("*/*.hsaco"))


def test_a_failed_compilation_leaves_no_lock(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("EMU_CACHE_DIR", str(tmp_path / "emu"))
    with pytest.raises(triton.CompilationError):
        compiled(value=13)
    assert not list(tmp_path.glob("emu/*lock"))


def test_processes_that_want_the_same_kernels_compile_each_once():
    script = """
import sys, time
sys.modules["torch"] = None
import emu
from tests.runtime.test_compilation import HIPBackend, compiled

def noted(module, metadata, options, make=HIPBackend.make_ttir):
    print(metadata["hash"])
    time.sleep(0.3)
    return make(module, metadata, options)

HIPBackend.make_ttir = staticmethod(noted)
with emu.device():
    print(flush=True)
    sys.stdin.read()
    for value in range(3):
        compiled(value=value)
"""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    workers = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    hashes = [line for worker in workers for line in worker.stdout]
    assert [worker.wait() for worker in workers] == [0, 0] and len(hashes) == len(set(hashes)) == 3


@pytest.mark.parametrize("threads", [1, 2])
def test_all_configs_are_compiled_once_and_on_spare_cores(threads, monkeypatch):
    compilers, lower = [], HIPBackend.make_ttgir

    def noted(*arguments):
        compilers.append(threading.current_thread())
        return lower(*arguments)

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (1, 2, 4, 8)], key=[])
    @triton.jit
    def count(out, BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 1)
        for start in range(0, 8, BLOCK):
            tl.store(out + start + tl.arange(0, BLOCK), start + tl.arange(0, BLOCK))

    monkeypatch.setattr(HIPBackend, "make_ttgir", staticmethod(noted))
    out = np.zeros(8, np.int32)
    with emu.device(autotune="all", threads=threads):
        count[(1,)](out)
    assert out.tolist() == list(range(8)) and count.best_config.kwargs == {"BLOCK": 2}
    assert [thread is threading.current_thread() for thread in compilers] == [threads == 1 or RELEASE < (3, 9)] * 3
