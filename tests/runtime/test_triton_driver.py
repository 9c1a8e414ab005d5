import re
import subprocess
import sys
import textwrap
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.testing import do_bench
from triton.tools.tensor_descriptor import TensorDescriptor

import emu
from emu.runtime.launch.arguments import checked_grid
from emu.targets import TARGETS

pytestmark = pytest.mark.each_release


@triton.jit
def store_value(out, value):
    tl.store(out, value)


@triton.jit
def store_typed(out, half: tl.float16, double: tl.float64, byte: tl.int8, nothing, large: tl.uint64):
    tl.store(out, half)
    tl.store(out + 1, double)
    tl.store(out + 2, byte)
    tl.store(out + 3, large)


@pytest.mark.parametrize("value", [0, 1, -7, 2**31, -(2**40), 2**63 + 2048, 0.25, True])
def test_scalar_arguments(gpu, value):
    out = np.full(1, 9.0)
    store_value[(1,)](out, value)
    assert out[0] == value


def test_annotated_arguments(gpu):
    out = np.zeros(4)
    store_typed[(1,)](out, 0.1, 0.1, -3, None, 2**63)
    assert list(out) == [float(np.float16(0.1)), 0.1, -3, 2.0**63]


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz])
def test_view_of_an_array(gpu, dtype):
    whole = np.zeros((3, 4), dtype)
    store_value[(1,)](out=whole[1:, 2], value=1.0)
    assert np.flatnonzero(whole.astype(float)).tolist() == [6]


class Pair(NamedTuple):
    pointer: object
    offset: int


@triton.jit
def use_tuples(pair, nested):
    tl.store(pair.pointer + pair.offset, tl.load(nested[1][0]) + nested[0] + nested[1][1])


def test_tuple_arguments(gpu):
    out = np.zeros(3, np.int32)
    use_tuples[(1,)](Pair(out, 2), (1, (np.array([20], np.int32), 300)))
    assert list(out) == [0, 0, 321]


@triton.jit
def copy_tile(descriptor, out):
    tl.store(out + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :], descriptor.load([4, 8]))


def test_tensor_descriptor_and_reinterpreted_tensor(gpu):
    source, out = torch.arange(120.0, device="cuda").view(10, 12), torch.empty(8, 8, dtype=torch.int32, device="cuda")
    copy_tile[(1,)](TensorDescriptor.from_tensor(source, [8, 8]), triton.reinterpret(out, tl.float32))
    assert torch.equal(out.view(torch.float32), torch.nn.functional.pad(source[4:, 8:], (0, 4, 0, 2)))


@triton.jit
def transpose(source, out, SIZE: tl.constexpr):
    index = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tile = tl.load(source + index % 256)
    tl.atomic_add(out, tl.sum(tl.gather(tile.reshape(SIZE * SIZE), tl.arange(0, 64) * 37, 0)))


def test_device_limits(gpu):
    with pytest.raises(triton.OutOfResources, match="threads, Required: 2048, Hardware limit: 1024"):
        store_value[(1,)](np.zeros(1), 2, num_warps=32)
    with pytest.raises(triton.OutOfResources, match=r"shared memory.*Hardware limit: 65536"):
        transpose[(1,)](np.ones(256), np.zeros(1), 128, num_warps=16)
    with pytest.raises(emu.UsageError, match="invalid grid"):
        store_value[(-1,)](np.zeros(1), 2)


@pytest.mark.parametrize(
    ("target", "warps", "clusters", "largest"),
    [
        # HIP counts the threads along x in 32 bits, and CUDA the blocks in 31.
        ("gfx942", 4, 1, (2**24 - 1, 2**32 - 1, 2**32 - 1)),
        ("gfx1250", 1, 2, (2**26 - 1, 65536, 65536)),
        ("sm90", 32, 1, (2**31 - 1, 65535, 65535)),
        ("sm90", 4, 2, (2**30 - 1, 65535, 65535)),
    ],
)
@pytest.mark.parametrize("axis", range(3))
def test_largest_grid(target, warps, clusters, largest, axis, recwarn):
    def checked(size):
        grid = tuple(size if place == axis else 1 for place in range(3))
        return checked_grid("kernel", grid, TARGETS[target], SimpleNamespace(num_warps=warps, num_ctas=clusters))[axis]

    assert (checked(65535), len(recwarn)) == (65535, 0)
    assert checked(largest[axis]) == largest[axis]
    assert ["that HIP states" in str(item.message) for item in recwarn] == [True] * (axis > 0 and target != "sm90")
    with pytest.raises(emu.UsageError, match="invalid grid"):
        checked(largest[axis] + 1)


@pytest.mark.parametrize(("start", "reset"), [(5, None), (0, ["out"])])
def test_autotuning_runs_only_the_first_config_that_fits(gpu, start, reset):
    configs = [
        triton.Config({"SIZE": size}, num_warps=warps) for size, warps in ((128, 16), (64, 32), (64, 8), (64, 4))
    ]
    tuned, out = triton.autotune(configs, key=[], reset_to_zero=reset)(transpose), np.full(1, 5.0)
    tuned[(1,)](np.ones(256), out)
    assert (tuned.best_config, len(gpu.launches), out[0]) == (configs[2], 1, start + 64)


@triton.jit
def add_sum(source, out, length, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, length if MASKED != "short" else length - BLOCK, BLOCK):
        index = start + tl.arange(0, BLOCK)
        total += tl.load(source + index, (index < length) | (MASKED == "no"), other=0.0)
    tl.store(out, tl.load(out) + tl.sum(total))


def tuned_sum(*variants):
    configs = [triton.Config({"BLOCK": block, "MASKED": masked}, num_warps=1) for block, masked in variants]
    return triton.autotune(configs, key=[])(add_sum)[(1,)]


def test_every_config_starts_from_the_same_inputs_and_rounding_is_no_disagreement():
    source, out = torch.rand(1000), torch.full((1,), 7.0)
    with emu.device(autotune="all") as gpu:
        tuned_sum((64, "yes"), (256, "yes"), (1024, "yes"))(source, out, 1000)
    assert len(gpu.launches) == 4
    torch.testing.assert_close(out[0], 7 + source.sum())


def test_configs_that_fault_or_disagree_are_all_reported():
    out = np.zeros(1, np.float32)
    with emu.device(autotune="all"), pytest.raises(emu.KernelFault) as caught:
        tuned_sum((64, "yes"), (128, "no"), (256, "short"), (512, "yes"))(np.ones(1000, np.float32), out, 1000)
    assert re.search(
        r"(?s)^2 .*BLOCK: 128.*out of bounds.*BLOCK: 256.*in out: .*768.0 against 1000.0", str(caught.value)
    )
    assert "BLOCK: 512" not in str(caught.value) and out[0] == 0


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_on_a_terminal_only(gpu, is_terminal, monkeypatch, capsys):
    monkeypatch.setattr("emu.runtime.launch.progress.QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    store_value[(50_000,)](np.zeros(1), 2)
    assert ("store_value (50000 programs)" in capsys.readouterr().err) == is_terminal


def test_do_bench_runs_once_even_if_imported_earlier(gpu):
    calls = []
    assert do_bench(lambda: calls.append(1)) > 0
    assert len(do_bench(lambda: calls.append(2), quantiles=[0.5, 0.2, 0.8])) == 3
    assert calls == [1, 2]


def test_launch_record(gpu):
    store_value[(2, 3)](np.zeros(1), 2, num_warps=2)
    launch = gpu.launches[-1]
    assert (launch.kernel, launch.grid, launch.target, launch.findings) == ("store_value", (2, 3, 1), "gfx942", ())
    assert launch.counts["s_endpgm"] == 12
    assert launch.instructions == sum(launch.counts.values())
    assert list(launch.fidelity) == ["exact"]


def test_launch_hooks_and_compiled_kernels(gpu, monkeypatch):
    seen, out = [], np.zeros(1, np.int32)
    monkeypatch.setattr(triton.knobs.runtime, "launch_enter_hook", lambda details: seen.append(details.get()["name"]))
    store_value.warmup(out, 2, grid=(1,))[(1, 1, 1)](out, 3)
    assert (seen, out[0]) == (["store_value"], 3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"target": "gfx9000"}, "unknown target 'gfx9000'"),
        ({"engine": "warp"}, "unknown engine 'warp'"),
        ({"check": "race", "engine": "tl"}, "its only checks are hint"),
        ({"check": "spelling"}, "unknown check 'spelling'"),
        ({"autotune": "best"}, "unknown autotune 'best'"),
        ({"threads": 0}, "threads must be"),
        ({"seed": "1"}, "seed must be"),
        ({"colour": 1}, "unknown option 'colour'"),
    ],
)
def test_wrong_options_are_named(options, named):
    with pytest.raises(emu.UsageError, match=named):
        emu.device(**options)


def test_interpreter_is_not_mistaken_for_the_emulator(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(emu.UsageError, match="TRITON_INTERPRET"), emu.device():
        pass


def test_everything_is_undone_even_after_an_error():
    with emu.device():
        store_value[(1,)](torch.zeros(1, device="cuda"), 2)
    owners = [torch, torch.cuda, torch.cuda.random, torch.version, torch.Tensor, torch.UntypedStorage, torch.autograd]
    owners += [triton.JITFunction, triton.runtime.Autotuner, triton.compiler.CompiledKernel, triton.runtime.driver]
    before = [dict(vars(owner)) for owner in owners], do_bench.__code__
    with pytest.raises(ZeroDivisionError), emu.device() as outer:
        with emu.device(seed=3) as inner:
            store_value[(1,)](torch.zeros(1, device="cuda"), 2)
        store_value[(2,)](torch.zeros(1, device="cuda"), 2)
        assert [[launch.grid[0] for launch in gpu.launches] for gpu in (inner, outer)] == [[1], [2]]
        raise ZeroDivisionError
    assert ([dict(vars(owner)) for owner in owners], do_bench.__code__) == before
    assert not store_value.device_caches
    assert not torch.overrides._get_current_function_mode_stack()


def test_arrays_need_no_torch(tmp_path):
    (tmp_path / "script.py").write_text(
        textwrap.dedent("""
            import sys

            class WithoutTorch:
                def find_spec(self, name, *rest):
                    if name == "torch":
                        raise ModuleNotFoundError(name)

            sys.meta_path.insert(0, WithoutTorch())
            import emu, numpy, triton, triton.language as tl

            @triton.jit
            def square(x):
                tl.store(x, tl.load(x) * tl.load(x))

            x = numpy.array([12.0])
            with emu.device("gfx942"):
                square[(1,)](x)
            print(x)
        """)
    )
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "[144.]\n"
