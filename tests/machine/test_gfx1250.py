"""Kernels that need gfx1250's barriers, clusters and descriptors."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.gfx1250 import mbarrier
from triton.tools.tensor_descriptor import TensorDescriptor

import emu
from tests.support.release import RELEASE

pytestmark = pytest.mark.skipif(RELEASE < (3, 9), reason="earlier releases lack these parts of gfx1250")

ROW = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))
WIDE_ROW = gl.constexpr(gl.BlockedLayout([2], [32], [4], [0]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


@pytest.fixture(autouse=True, params=[0, 5])
def gpu(request):
    with emu.device("gfx1250", seed=request.param) as device:
        yield device


@gluon.jit
def produce(x, buffer, full, empty, steps):
    for step in range(steps):
        if step > 0:
            mbarrier.wait(empty, (step - 1) & 1)
        buffer.store(gl.load(x + 256 * step + gl.arange(0, 256, ROW)))
        mbarrier.arrive(full, count=1)


@gluon.jit
def consume(out, buffer, full, empty, steps):
    for step in range(steps):
        mbarrier.wait(full, step & 1)
        values = buffer.load(WIDE_ROW)
        mbarrier.arrive(empty, count=1)
        gl.store(out + 256 * step + gl.arange(0, 256, WIDE_ROW), values - gl.max(values, 0))


@gluon.jit
def pipeline(x, out, steps):
    buffer = gl.allocate_shared_memory(gl.int32, [256], PLAIN)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=128)
    mbarrier.init(empty, count=128)
    gl.warp_specialize([(consume, (out, buffer, full, empty, steps)), (produce, (x, buffer, full, empty, steps))], [4])


def test_specialised_waves_meet_at_named_and_lds_barriers(gpu, executor):
    x = np.random.default_rng(0).integers(0, 1 << 20, (3, 256), np.int32)
    out = np.zeros_like(x)
    pipeline[(1,)](x, out, 3)
    np.testing.assert_array_equal(out, x - x.max(1, keepdims=True))
    assert {"s_barrier_join", "ds_atomic_barrier_arrive_rtn_b64"} <= set(gpu.launches[-1].counts)


@gluon.jit
def number_by_cluster(out):
    index = gl.arange(0, 512, gl.BlockedLayout([1], [32], [4], [0], cga_layout=[[1], [2]]))
    place = gl.program_id(0) * gl.num_programs(1) + gl.program_id(1)
    gl.store(out + 512 * place + index, 1000 * place + index)


def test_the_workgroups_of_a_cluster_share_a_program(executor):
    out = np.zeros((6, 512), np.int32)
    number_by_cluster[(3, 2)](out, num_ctas=4)
    np.testing.assert_array_equal(out, 1000 * np.arange(6)[:, None] + np.arange(512))


@triton.jit
def wait_without_signalling(out):
    tl.store(out, tl.inline_asm_elementwise("s_barrier_wait -1\nv_mov_b32 $0, 1", "=v", [], tl.int32, False, 1))


def test_a_barrier_that_nobody_signals_is_a_deadlock():
    with pytest.raises(emu.KernelFault, match=r"(?s)deadlock.*s_barrier_wait -1"):
        wait_without_signalling[(1,)](np.zeros(1, np.int32))


@triton.jit
def double_tile(source, destination):
    corner = [tl.program_id(0) * 16, tl.program_id(1) * 32]
    destination.store(corner, 2 * source.load(corner))


def test_host_descriptors_become_tensor_dma(gpu):
    x, out = torch.randn(37, 40, device="cuda"), torch.zeros(40, 48, device="cuda")
    double_tile[(3, 2)](TensorDescriptor.from_tensor(x, [16, 32]), TensorDescriptor.from_tensor(out, [16, 32]))
    assert torch.equal(out, torch.nn.functional.pad(2 * x, (0, 8, 0, 3)))
    assert {"tensor_load_to_lds", "tensor_store_from_lds"} <= set(gpu.launches[-1].counts)
