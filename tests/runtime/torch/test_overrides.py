"""Kernels that a program registers for the GPU, for torch's operators and for its own."""

import pytest
import torch

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously")]
aten = torch.ops.aten


@pytest.fixture
def library():
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield library


def marked(tensor, *args, **kwargs):
    assert tensor.is_cuda and not torch.ones(1).is_cuda
    return tensor.new_full(tensor.shape, 100)


def ones(device, **options):
    return torch.ones(1, device=device, **options)


CALLS = {
    "abs": torch.abs,
    "add.Tensor": lambda x: x + 2,
    "_softmax": lambda x: x.softmax(0),  # inside a composite
    "square": torch.square,  # a composite
    "dropout": lambda x: torch.nn.functional.dropout(x, 0.5),  # one that the device takes apart in its own way
    "_to_copy": lambda x: x.to(torch.float64),
}


@pytest.mark.parametrize("in_inference", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_kernel_runs_on_the_device_while_it_is_registered(name, in_inference):
    with torch.inference_mode(in_inference):
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl(name, marked, "CUDA")
            result = CALLS[name](ones("cuda"))
            assert result.is_cuda and result.item() == 100
            assert CALLS[name](ones("cpu")).item() <= 3
        assert CALLS[name](ones("cuda")).item() <= 3


@pytest.mark.parametrize("name", ["abs", "square"])
def test_kernel_for_autograd(name, library):
    library.impl(name, lambda x: 7 * x, "AutogradCUDA")
    for device, expected in (("cuda", 7), ("cpu", {"abs": 1, "square": 2}[name])):
        CALLS[name](x := ones(device, requires_grad=True)).backward()
        assert x.grad.item() == expected


def test_kernel_runs_in_a_backward_pass(library):
    library.impl("tanh_backward", marked, "CUDA")
    (x := ones("cuda", requires_grad=True)).tanh().backward()
    assert x.grad.item() == 100


def test_factory_is_told_the_device(library):
    library.impl("zeros", lambda size, device, **options: torch.full(size, 100, device=device), "CUDA")
    assert torch.zeros(1, device="cuda").item() == 100 and torch.zeros(1).item() == 0


def test_kernel_hands_a_call_back_to_torch(library):
    composite = torch._C.DispatchKeySet(torch._C.DispatchKey.CompositeExplicitAutograd)

    def convert(x, dtype, **options):
        result = aten._to_copy.default.redispatch(composite, x, dtype=dtype, device=x.device)
        assert result.is_cuda
        return result + 100

    library.impl("_to_copy", convert, "CUDA")
    assert ones("cuda").double().item() == 101


def test_custom_operator_in_a_backward_pass_and_under_autocast():
    with torch.library._scoped_library("emu_overrides", "FRAGMENT") as library:
        library.define("marked(Tensor x) -> Tensor")
        library.impl("marked", marked, "CUDA")
        operator = torch.ops.emu_overrides.marked.default

        def save(ctx, inputs, output):
            ctx.device = inputs[0].device

        torch.library.register_autograd(
            operator, lambda ctx, g: operator(g.to(ctx.device)), setup_context=save, lib=library
        )
        torch.library.register_autocast(operator, "cuda", torch.bfloat16, lib=library)
        with torch.autocast("cuda"):
            result = operator(x := ones("cuda", requires_grad=True))
        result.backward()
        assert result.dtype == torch.bfloat16 and x.grad.item() == 100
