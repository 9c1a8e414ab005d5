import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.utils.checkpoint import checkpoint

import emu

pytestmark = pytest.mark.usefixtures("gpu")
CUDA = torch.device("cuda", 0)


def ones():
    return torch.ones(2, 2, device="cuda")


def saved_and_loaded(**options):
    torch.save(ones(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


ON_DEVICE = {
    "factory": lambda: torch.arange(3, device=CUDA),
    "index as device": lambda: torch.zeros(3, device=0),
    "tensor": lambda: torch.tensor([1.0], device="cuda:0", requires_grad=True),
    "as_tensor": lambda: torch.as_tensor(np.ones(3), device="cuda"),
    "empty": lambda: torch.empty(0, device="cuda"),
    "cuda": lambda: torch.ones(2).cuda(),
    "to": lambda: torch.ones(2).to("cuda", torch.half, non_blocking=True),
    "to keywords": lambda: torch.ones(2).to(dtype=torch.int8, device=0),
    "to tensor": lambda: torch.ones(2).to(ones()),
    "to dtype": lambda: ones().to(torch.int32),
    "type_as": lambda: torch.ones(2).type_as(ones()),
    "like": lambda: torch.randn_like(ones()),
    "new": lambda: ones().new_zeros(3),
    "view": lambda: ones().T[0].view(torch.int32),
    "arithmetic": lambda: 1 - ones() @ ones() * torch.tensor(2.0),
    "list": lambda: torch.cat([ones(), ones()]),
    "several results": lambda: ones().max(0).indices,
    "host index": lambda: ones()[torch.tensor([0])],
    "operator": lambda: torch.ops.aten.add(ones(), ones()),
    "parameter": lambda: torch.nn.Parameter(ones()).data,
    "deepcopy": lambda: copy.deepcopy(ones()),
    "load": lambda: saved_and_loaded(map_location="cuda"),
    "thread": lambda: ThreadPoolExecutor(1).submit(lambda: ones() * 2).result(),
    "compiled": lambda: torch.compile(fullgraph=True)(lambda x: x + 1)(ones()),
    "pinned": lambda: torch.ones(2, pin_memory=True).pin_memory().cuda(),
}
ON_HOST = {
    "factory": lambda: torch.ones(2),
    "cpu": lambda: ones().cpu(),
    "to": lambda: ones().to("cpu"),
    "to tensor": lambda: ones().to(torch.ones(1)),
    "like": lambda: torch.ones_like(ones(), device="cpu"),
    "copy_": lambda: torch.zeros(2, 2).copy_(ones()),
    "expand_as": lambda: torch.ones(2).expand_as(ones()),
    "from items": lambda: torch.tensor([ones().sum()]),
    "load": lambda: saved_and_loaded(map_location="cpu"),
}


@pytest.mark.parametrize("name", ON_DEVICE)
def test_on_device(name):
    tensor = ON_DEVICE[name]()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu, tensor.get_device()) == (CUDA, True, False, 0)


@pytest.mark.parametrize("name", ON_HOST)
def test_on_host(name):
    tensor = ON_HOST[name]()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu) == (torch.device("cpu"), False, True)


def test_moves_copy_and_staying_does_not():
    array = np.zeros(2, np.float32)
    host = torch.from_numpy(array)
    for moved in (host.cuda(), host.to("cuda"), torch.as_tensor(array, device="cuda")):
        moved += 1
        moved.cpu().add_(1)
        moved.to("cpu").add_(1)
        assert moved.tolist() == [1, 1]
        assert moved.cuda() is moved and moved.to("cuda") is moved and moved.to("cuda", copy=True) is not moved
    assert not array.any() and host.cpu() is host


def test_tensors_describe_themselves_as_on_a_gpu():
    assert (
        repr(torch.ones(2, dtype=torch.half, device="cuda")) == "tensor([1., 1.], device='cuda:0', dtype=torch.float16)"
    )
    assert repr(ones().sum()) == "tensor(4., device='cuda:0')"
    assert ones().type() == "torch.cuda.FloatTensor"
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        ones().numpy()
    with pytest.raises(emu.UsageError, match="invalid device ordinal 1"):
        torch.ones(1, device="cuda:1")


def test_addresses_are_far_apart_and_follow_views():
    first, second = ones(), ones()
    assert abs(first.data_ptr() - second.data_ptr()) >= 2**30
    assert first[1].data_ptr() == first.untyped_storage().data_ptr() + 8


def test_default_device():
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda and torch.tensor([1]).is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    try:
        assert torch.rand(2).is_cuda and torch.get_default_device() == CUDA
    finally:
        torch.set_default_device(None)
    assert not torch.rand(2).is_cuda


def test_cuda_module():
    properties = torch.cuda.get_device_properties(0)
    assert torch.cuda.is_available() and torch.version.hip and torch.cuda.device_count() == 1
    assert (properties.gcnArchName.split(":")[0], properties.multi_processor_count) == ("gfx942", 304)
    assert torch.cuda.get_device_capability() == (9, 4)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        end.record(torch.cuda.current_stream())
        torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


def test_a_generator_is_a_seed_and_an_offset():
    torch.manual_seed(2**40 + 5)
    generator = torch.cuda.default_generators[0]
    first = torch.rand(4, device="cuda")
    offset, state, twin = generator.get_offset(), torch.cuda.get_rng_state(), copy.deepcopy(generator)
    assert generator.initial_seed() == 2**40 + 5 and state.view(torch.int64).tolist() == [2**40 + 5, offset]
    second = torch.rand(4, device="cuda")
    assert not torch.equal(first, second)
    assert torch.equal(torch.rand(4, device="cuda", generator=twin), second) and twin.get_offset() > offset
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device="cuda"), second)
    generator.set_offset(0)
    assert torch.equal(torch.rand(4, device="cuda"), first)
    with pytest.raises(RuntimeError, match="multiple of 4"):
        generator.set_offset(3)


def test_generators():
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert isinstance(generator, torch.Generator) and generator.device.type == "cuda"
    draws = [torch.rand(4, device="cuda", generator=generator.manual_seed(3)) for _ in range(2)]
    assert torch.equal(*draws)

    torch.manual_seed(1)
    host = torch.rand(4)
    torch.manual_seed(1)
    torch.cuda.manual_seed(2)
    first = torch.empty(4, device="cuda").normal_()
    assert torch.equal(torch.rand(4), host)
    assert not torch.equal(torch.randn(4, device="cuda"), first)
    torch.cuda.manual_seed(2)
    assert torch.equal(torch.randn(4, device="cuda"), first)


def test_operators_that_the_cpu_lacks():
    a, b = torch.randint(-9, 9, (2, 5, 5), device="cuda")
    assert torch.equal(torch.mm(a.half(), b.half(), out_dtype=torch.float32), (a @ b).float())
    assert torch.equal(torch.einsum("ij,jk", a.half(), b.half()), (a @ b).half())
    assert torch.histc(torch.tensor([0, 1, 1], device="cuda"), bins=2, min=0, max=1).tolist() == [1, 2]
    with torch.autocast("cuda"):
        assert (ones() @ ones()).dtype == torch.float16 and torch.is_autocast_enabled()


def test_half_precision_gradients_accumulate_in_float32():
    gradient, bias = torch.randn(2000, 64).half().cuda(), torch.zeros(64).half().cuda().requires_grad_()
    torch.nn.functional.layer_norm(torch.randn_like(gradient), (64,), torch.ones_like(bias), bias).backward(gradient)
    torch.testing.assert_close(bias.grad, gradient.double().sum(0).half())


@pytest.mark.parametrize(
    "move", [lambda model: model.cuda(), lambda model: model.to("cuda"), lambda model: model.to(0)]
)
def test_module_trains_as_on_the_host(move):
    host = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 1, bias=False))
    device, batch = move(copy.deepcopy(host)), torch.randn(8, 4)
    for model, inputs in ((host, batch), (device, batch.cuda())):
        optimizer = torch.optim.Adam(model.parameters(), eps=1e-3)
        model(inputs).square().sum().backward()
        optimizer.step()
    assert all(p.is_cuda and p.grad.is_cuda for p in device.parameters()) and all(b.is_cuda for b in device.buffers())
    torch.testing.assert_close(device.cpu().state_dict(), host.state_dict())


@triton.jit
def multiply(a, b, out):
    index = tl.arange(0, 4)
    tl.store(out + index, tl.load(a + index) * tl.load(b + index))


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    assert a.is_cuda and b.is_cuda
    out = torch.empty(4, device=a.device)
    multiply[(1,)](a.contiguous(), b.contiguous(), out)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return product(x, x), x + 1

    @staticmethod
    def backward(ctx, gradient, unused):
        assert unused.is_cuda and not torch.zeros(1).is_cuda
        return 2 * product(gradient, *ctx.saved_tensors)


@pytest.mark.parametrize("finish", [torch.sum, lambda y: y.cpu().sum(), lambda y: (y[:2] + y[2:]).mean() * 2])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autograd_function(device, finish):
    x = torch.arange(4.0, device=device, requires_grad=True)
    finish(Square.apply(x.cuda())[0]).backward()
    assert (x.grad.device.type, x.grad.tolist()) == (device, [0, 2, 4, 6])


def test_autograd_grad_through_a_checkpoint():
    x = torch.arange(4.0, device="cuda", requires_grad=True)
    y = checkpoint(lambda value: Square.apply(value)[0], x, use_reentrant=False)
    (gradient,) = torch.autograd.grad(y, x, torch.ones_like(y))
    assert gradient.is_cuda and gradient.tolist() == [0, 2, 4, 6]


anywhere = torch.library.custom_op("emu_test::anywhere", product, mutates_args=())
gpu_only = torch.library.custom_op("emu_test::gpu_only", product, mutates_args=(), device_types="cuda")


@pytest.mark.parametrize("operator", [anywhere, gpu_only, torch.ops.emu_test.gpu_only])
def test_custom_operator(operator):
    x = torch.arange(4.0, device="cuda")
    result = operator(x, x)
    assert result.is_cuda and result.tolist() == [0, 1, 4, 9]
