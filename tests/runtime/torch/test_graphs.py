import pytest
import torch
import triton
import triton.language as tl

import emu

pytestmark = pytest.mark.usefixtures("gpu")


@triton.jit
def accumulate(total, addend):
    index = tl.arange(0, 4)
    tl.store(total + index, tl.load(total + index) + tl.load(addend + index))


@torch.library.custom_op("graph_test::accumulate", mutates_args=["total"], device_types="cuda")
def accumulate_operator(total: torch.Tensor, addend: torch.Tensor) -> None:
    accumulate[(1,)](total, addend)


@pytest.mark.parametrize("add", [accumulate[(1,)], accumulate_operator])
def test_work_happens_at_each_replay_and_not_in_the_capture(add):
    x, total, calls = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda"), torch.zeros(1, device="cuda")
    host_calls, graph = torch.zeros(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        scratch = torch.zeros(4, device="cuda")
        add(scratch, 2 * x)
        add(total, scratch)
        del scratch
        calls += 1
        host_calls += 1
        square = total.view(2, 2).half() @ total.view(2, 2).half()
    assert total.tolist() == [0] * 4 and calls.item() == 0 and not torch.cuda.is_current_stream_capturing()
    graph.replay()
    x.copy_(torch.arange(4))
    graph.replay()
    assert total.tolist() == [2, 4, 6, 8] and square.tolist() == [[28, 40], [60, 88]] and square.is_cuda
    assert (calls.item(), host_calls.item()) == (2, 1)


def test_gradients_follow_new_inputs():
    x, graph = torch.ones(3, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (x * x).sum().backward()
    x.data.copy_(torch.arange(3))
    graph.replay()
    assert x.grad.tolist() == [0, 2, 4]


def test_each_replay_draws_new_numbers():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        noise = torch.rand(8, device="cuda")
    graph.replay()
    first = noise.clone()
    graph.replay()
    assert not torch.equal(noise, first)


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.tolist, bool])
def test_a_capture_cannot_read_the_device(read):
    graph, x = torch.cuda.CUDAGraph(), torch.ones(1, device="cuda")
    with pytest.raises(emu.UsageError, match="not permitted"), torch.cuda.graph(graph):
        read(x.add_(1))
    assert x.item() == 1
    with pytest.raises(emu.UsageError, match="no finished capture"):
        graph.replay()
