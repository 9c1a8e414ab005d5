"""Launches are captured and replayed rightly in the ways that torch and Triton's own tools make them."""

import gc

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch._subclasses import FakeTensorMode
from triton.backends.amd.driver import HIPLauncher
from triton.backends.nvidia.driver import CudaLauncher
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

import emu
from emu.golden.capture.interception import capturing
from emu.golden.compare.stored import against_stored
from emu.golden.recording.archive import Recording
from tests.support.recordings import record, rewrite, verdicts, without_optional_keys
from tests.support.release import RELEASE


@triton.jit
def shift(x, STEP: tl.constexpr, out):
    tl.store(out + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) + STEP)


def launcher_of(kernel):
    """As torch's compiler makes one."""
    run = kernel.run
    return lambda *arguments: run(1, 1, 1, 0, kernel.function, kernel.packed_metadata, None, None, None, *arguments)


def compiled_shift():
    x, out = torch.arange(4.0).cuda(), torch.zeros(4).cuda()
    return shift.warmup(x, 3, out, grid=(1,)), (x, 3, out)


def results(launches):
    return [launch.views[-1].of(launch.after).tolist() for launch in launches]


@pytest.mark.each_release
def test_a_launcher_is_heard_inside_the_block_whenever_it_was_fetched(gpu):
    (kernel, arguments), launches = compiled_shift(), []
    early = launcher_of(kernel)
    gc.freeze()
    with capturing(launches.append):
        early(*arguments)
        late = launcher_of(kernel)
    late(*arguments)
    assert results(launches) == [[3, 4, 5, 6]]


@pytest.mark.each_release
@pytest.mark.parametrize("kind", [HIPLauncher, CudaLauncher])
def test_the_vendors_launchers_are_heard(gpu, monkeypatch, kind):
    (kernel, arguments), launches = compiled_shift(), []
    kernel._init_handles()
    monkeypatch.setattr(kind, "__call__", lambda *given: given[-1].fill_(7))  # in place of the GPU
    monkeypatch.setattr(kernel, "_run", object.__new__(kind))
    launch = launcher_of(kernel)
    with capturing(launches.append):
        launch(*arguments)
    assert results(launches) == [[7] * 4]


def test_the_trials_of_torchs_compiler_are_left_out_and_its_pickled_kernels_are_not(gpu, monkeypatch):
    (kernel, arguments), launches = compiled_shift(), []
    launch, module = launcher_of(kernel), {"__name__": "torch._inductor.runtime.triton_heuristics"}
    exec("def bench(launcher, *arguments): launcher(*arguments)", module)
    monkeypatch.setattr(shift, "fn", None)  # CachingAutotuner.prepare_for_pickle
    with capturing(launches.append):
        module["bench"](launch, *arguments)
        launch(*arguments)
    assert results(launches) == [[3, 4, 5, 6]] and launches[0].kernel.source is None


@pytest.mark.each_release
def test_a_signature_may_leave_out_a_constant(tmp_path):
    def run():
        source = triton.compiler.ASTSource(shift, {"x": "*fp32", "out": "*fp32"}, {"STEP": 3})
        triton.compile(source)[(1, 1, 1)](torch.ones(4).cuda(), torch.zeros(4).cuda())

    path = record(tmp_path, run)
    assert verdicts(path, "gfx1201") == verdicts(path, "sm90") == {"bit-equal"}


@triton.jit
def square(x, out):
    i = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tile = tl.load(x + i)
    tl.store(out + i, tl.dot(tile, tile))


@pytest.mark.each_release
def test_each_launch_keeps_its_own_default_precision(tmp_path, monkeypatch):
    x, outputs = np.linspace(1, 2, 256, dtype=np.float32), np.zeros((2, 256), np.float32)

    def run():
        monkeypatch.delenv("TRITON_F32_DEFAULT", raising=False)
        square[(1,)](x, outputs[0])
        monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
        square[(1,)](x, outputs[1])

    path = record(tmp_path, run, "sm90")
    assert (outputs[0] != outputs[1]).any()
    monkeypatch.setenv("TRITON_F32_DEFAULT", "bf16x3")
    assert verdicts(path, "sm90") == {"bit-equal"} and triton.knobs.language.fp32_default == "bf16x3"


@gluon.jit
def store_one(out):
    gl.store(out, 1)


@gluon.jit
def in_two_partitions(first, second):
    gl.warp_specialize([(store_one, (first,)), (store_one, (second,))], [4])


@pytest.mark.skipif(RELEASE < (3, 9), reason="earlier releases specialise in other ways")
def test_a_specialised_kernel_keeps_both_its_numbers_of_warps(tmp_path):
    outputs = np.zeros(1, np.int32), np.zeros(1, np.int32)
    path = record(tmp_path, lambda: in_two_partitions[(1,)](*outputs, num_warps=8), "gfx1250")
    with Recording(path) as recording:
        (kernel,) = recording.kernels
    assert (kernel.options["num_warps"], kernel.metadata["num_warps"]) == (8, 12)
    assert verdicts(path, "gfx1250") == {"bit-equal"}
    rewrite(path, without_optional_keys)
    assert verdicts(path, "gfx1250") == {"bit-equal"}
    assert verdicts(path, "gfx1201").pop().endswith("record it again")


def test_options_that_a_target_refuses_leave_the_launch_not_compared(tmp_path):
    path = record(tmp_path, lambda: shift[(1,)](np.ones(4), 3, np.zeros(4), num_ctas=2), "sm90")
    assert verdicts(path, "gfx942").pop().startswith("not compared")


def test_an_array_and_a_tensor_over_it_share_memory_in_a_replay(tmp_path):
    x = np.arange(8, dtype=np.float32)
    path = record(tmp_path, lambda: shift[(1,)](x, 10, torch.from_numpy(x[4:])), "sm90")
    assert x.tolist() == [0, 1, 2, 3, 10, 11, 12, 13] and verdicts(path, "sm90") == {"bit-equal"}


@pytest.mark.parametrize("agree", [True, False])
def test_overlapping_storages_are_joined_unless_they_disagree(tmp_path, agree):
    def split(manifest, entries):
        """Elements 0 to 5, and 4 to 7."""
        (launch,) = manifest["launches"]
        (low,) = launch["storages"]
        high = {"address": low["address"] + (16 if agree else 12), "before": "before", "after": "after"}
        for when in ("before", "after"):
            entries[when], entries[low[when]] = entries[low[when]][16:], entries[low[when]][:24]
        launch["storages"].insert(0, high)
        launch["arguments"][2]["view"] |= {"storage": high["address"], "offset": 0}

    x = np.arange(8, dtype=np.float32)
    path = record(tmp_path, lambda: shift[(1,)](x[:4], 10, x[4:]), "sm90")
    rewrite(path, split)
    if agree:
        assert verdicts(path, "sm90") == {"bit-equal"}
    else:
        with pytest.raises(emu.UsageError, match="disagree"):
            verdicts(path, "sm90")


@triton.jit
def scatter(table, seed):
    for place in tl.static_range(2):
        tl.store(tl.load(table + place).to(tl.pointer_type(tl.float32)), place + 1.0)


def captured_scatter(order, seed_points_somewhere=False):
    tensors, launches = [torch.zeros(4).cuda() for _ in range(3)], []
    table = torch.tensor([tensors[place].data_ptr() for place in order]).cuda()
    with capturing(launches.append):
        scatter[(1,)](table, tensors[2].data_ptr() if seed_points_somewhere else 1 << 50)
    return launches[0]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_tensors_without_plain_memory_do_not_disturb_the_search_for_pointers():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    with emu.device("sm90"):
        with FakeTensorMode():
            fake = torch.empty(4, device="cuda")
        bystanders = [
            fake,
            torch.Tensor._make_wrapper_subclass(Wrapper, (4,), device="cuda"),
            torch.nn.UninitializedParameter(device="cuda"),
            torch.eye(2).cuda().to_sparse(),
            torch.nested.nested_tensor([torch.ones(1).cuda(), torch.ones(2).cuda()]),
        ]
        launch = captured_scatter((0, 1))
    assert bystanders and sorted(view.of(launch.after)[0] for view in launch.reached) == [1, 2]


def test_a_golden_test_pairs_tensors_by_the_pointers_that_lead_to_them():
    with emu.device("sm90"):
        first, second = captured_scatter((0, 1)), captured_scatter((1, 0), seed_points_somewhere=True)
        assert (len(first.reached), len(second.reached)) == (2, 3)
        assert against_stored(first, second).verdict == "bit-equal"
        assert against_stored(first, captured_scatter((0, 0))).verdict == "wrong"
