"""`autotune="all"` tells rounding from wrong configs."""

import re
import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import emu
from emu.notices import notify_once

DOUBT = "may be wrong"


@pytest.fixture(autouse=True)
def _fresh_notices():
    notify_once.cache_clear()


@triton.jit
def add_up(source, out, length, BLOCK: tl.constexpr, FACTOR: tl.constexpr = 1.0, PRINTS: tl.constexpr = False):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, length, BLOCK):
        total += tl.load(source[0] + start + tl.arange(0, BLOCK)) * 0.1
    if PRINTS:
        tl.device_print("summed")
    tl.store(out, tl.load(out) + tl.sum(total) * FACTOR)


def tuned_sum(source, out, factor=1.0, prints=False, **options):
    configs = [{"BLOCK": 64}, {"BLOCK": 256, "FACTOR": factor}]
    tuned = triton.autotune([triton.Config(config, num_warps=1) for config in configs], key=[], **options)(add_up)
    tuned[(1,)]((source,), out, len(source), PRINTS=prints)


def cancelling():
    """Its sum is 0, so what a kernel makes of it is rounding error alone."""
    generator = np.random.default_rng(0)
    half = 1000 * generator.standard_normal(2048, np.float32)
    return generator.permutation(np.concatenate([half, -half]))


@pytest.mark.parametrize("engine", ["isa", "tl"])
def test_a_cancelling_sum_is_bounded_by_runs_that_leave_no_trace(engine, capsys):
    source, out, calls = cancelling(), np.zeros(1, np.float32), []
    with emu.device(autotune="all", engine=engine) as gpu:
        tuned_sum(source, out, prints=True, post_hook=lambda arguments, exception: calls.append(exception))
        printed = capsys.readouterr()
        alone = np.zeros(1, np.float32)
        add_up[(1,)]((source,), alone, len(source), 64, PRINTS=True, num_warps=1)
    assert len(calls) > 2 and not any(calls)
    assert len(gpu.launches) == 4  # two trials, the winner, and the launch without the autotuner
    assert printed.out.count("summed") == 3 * capsys.readouterr().out.count("summed") > 0 and DOUBT not in printed.err
    assert np.array_equal(source, cancelling()) and out[0] == alone[0]


def test_configs_that_agree_are_not_run_again():
    calls = []
    with emu.device(autotune="all"):
        tuned_sum(np.zeros(256, np.float32), np.ones(1, np.float32), post_hook=lambda *_, **__: calls.append(1))
    assert len(calls) == 2


@pytest.mark.parametrize("hook", ["reset_to_zero", "restore_value"])
def test_tritons_own_hooks_work_in_the_runs_for_bounds(hook):
    source, out = torch.from_numpy(cancelling()), torch.full((1,), 0.5)
    with emu.device(autotune="all"):
        tuned_sum(source, out, **{hook: ["out"]})
    assert out[0] == pytest.approx(0 if hook == "reset_to_zero" else 0.5, abs=0.05)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_an_error_of_three_in_a_thousand_is_a_fault(dtype):
    out = np.zeros(1, np.float32)
    with emu.device(autotune="all"), pytest.raises(emu.KernelFault) as caught:
        tuned_sum(np.full(1024, 10, dtype), out, factor=1.003)
    lines = str(caught.value).splitlines()
    assert lines[0] == "1 autotuning config(s) of add_up went wrong" and lines[1].startswith("BLOCK: 256")
    assert lines[2].startswith("  disagrees with BLOCK: 64") and out[0] == 0
    assert re.fullmatch(r"  in out: 1 of 1 elements; at element 0, 1027\.07\d+ against 1024\.0", lines[3])


def test_a_long_sum_of_equal_terms_is_within_its_bound(capsys):
    """They all round the same way, so the error grows with their number."""
    out = np.zeros(1, np.float32)
    with emu.device(autotune="all"):
        tuned_sum(np.ones(1 << 15, np.int8), out)
    assert DOUBT not in capsys.readouterr().err and out[0] == pytest.approx(3276.8, rel=1e-3)


@triton.jit
def narrow(source, out, ROUNDING: tl.constexpr, SCALE: tl.constexpr = 1.0):
    i = tl.arange(0, 64)
    wide = tl.exp(tl.load(source + i)) * tl.where(i == 7, SCALE, 1.0)
    tl.store(out + i, wide.to(tl.bfloat16, fp_downcast_rounding=ROUNDING))


@pytest.mark.parametrize("fault", [{"ROUNDING": "rtz"}, {"ROUNDING": "rtne", "SCALE": 0.0}])
def test_a_truncating_store_or_a_lost_small_element_is_a_fault(fault):
    source = np.where(np.arange(64) == 7, -20, np.linspace(-1, 1, 64)).astype(np.float32)
    tuned = triton.autotune([triton.Config({"ROUNDING": "rtne"}), triton.Config(fault)], key=[])(narrow)
    with emu.device(autotune="all", engine="tl"), pytest.raises(emu.KernelFault, match="disagrees"):
        tuned[(1,)](source, np.zeros(64, ml_dtypes.bfloat16))


@triton.jit
def assembled(source, out, FACTOR: tl.constexpr):
    i = tl.arange(0, 64)
    copy = tl.inline_asm_elementwise("v_mov_b32 $0, $1", "=v,v", [tl.load(source + i)], tl.float32, True, 1)
    tl.store(out + i, copy * FACTOR)


def test_configs_without_a_bound_draw_a_notice_unless_their_leading_digits_differ(capsys):
    def tune(factor):
        configs = [triton.Config({"FACTOR": item}, num_warps=1) for item in (1.0, factor)]
        triton.autotune(configs, key=[])(assembled)[(1,)](np.ones(64, np.float32), np.zeros(64, np.float32))

    with emu.device(autotune="all"):
        tune(1.001)
        assert "no bound can be derived: the kernel has inline assembly" in capsys.readouterr().err
        with pytest.raises(emu.KernelFault, match="disagrees"):
            tune(2.0)


@triton.jit
def add_halves(source, out, SPLIT: tl.constexpr):
    columns = tl.arange(0, 64)
    total = tl.zeros([64], tl.float32)
    for row in range(tl.program_id(0), 64, SPLIT):
        total += tl.load(source + 64 * row + columns) * 0.1
    tl.atomic_add(out + columns, total.to(out.dtype.element_ty))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_a_split_sum_through_f16_atomics_passes(dtype):
    source = np.random.default_rng(0).uniform(-100, 100, (64, 64)).astype(dtype)
    configs = [triton.Config({"SPLIT": split}, num_warps=1) for split in (1, 16)]
    tuned, out = triton.autotune(configs, key=[], reset_to_zero=["out"])(add_halves), np.ones(64, np.float16)
    with emu.device(autotune="all"):
        tuned[lambda meta: (meta["SPLIT"],)](source, out)
    np.testing.assert_allclose(out, source.sum(0, np.float64) / 10, atol=0.25)


@triton.jit
def fill_rows(out, WIDTH: tl.constexpr):
    columns = tl.arange(0, 8)
    tl.store(out + 8 * tl.program_id(0) + columns, 1.0, columns < WIDTH)


def tuned_fill(out):
    configs = [triton.Config({"WIDTH": width}, num_warps=1) for width in (5, 8)]
    with emu.device(autotune="all"):
        triton.autotune(configs, key=[])(fill_rows)[(len(out),)](out)


def test_a_missing_mask_between_strided_rows_is_a_fault():
    with pytest.raises(emu.KernelFault, match=r"in out: 3 of 13 elements; at element 5, 1\.0 against 0\.0"):
        tuned_fill(torch.zeros(2, 8, dtype=torch.bfloat16)[:, :5])


def test_padding_beyond_the_end_draws_only_a_notice(capsys):
    tuned_fill(torch.zeros(1, 8, dtype=torch.bfloat16)[:, :5])
    assert "in the storage of out: 3 of 8 elements" in capsys.readouterr().err


@triton.jit
def racy_sum(source, out, last, BLOCK: tl.constexpr):
    add_up((source,), out + tl.program_id(0), 4096, BLOCK)
    tl.store(last, tl.program_id(0))


def test_the_extra_runs_find_nothing():
    configs = [triton.Config({"BLOCK": block}, num_warps=1) for block in (64, 256)]
    with emu.device(autotune="all", check="race"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        triton.autotune(configs, key=[])(racy_sum)[(2,)](cancelling(), np.zeros(2, np.float32), np.zeros(1, np.int32))
    assert sum(item.category is emu.FindingWarning for item in caught) == 3


def test_the_tolerance_loads_no_large_library():
    script = "import sys, emu.checks.tolerance.differences; print({'torch', 'triton', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("policy", ["first", "all"])
def test_a_subclass_may_time_configs_in_a_search_of_its_own(policy):
    class OwnSearch(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            self.best_config = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
            return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

    too_many_threads, fitting = triton.Config({"BLOCK": 64}, num_warps=32), triton.Config({"BLOCK": 64}, num_warps=1)
    tuned = OwnSearch(add_up, add_up.arg_names, [too_many_threads, fitting], [], None, None)
    out = np.zeros(1, np.float32)
    with emu.device(autotune=policy):
        tuned[(1,)]((np.full(64, 10, np.float32),), out, 64)
    assert tuned.best_config is fitting and out[0] == 64
