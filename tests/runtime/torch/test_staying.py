"""Tensors keep their place through all that wraps, stores or rebuilds them."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing
from torch import func
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader
from torch.utils.dlpack import to_dlpack
from torch.utils.flop_counter import FlopCounterMode

import emu

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore::UserWarning")]


def reloaded(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()))


def where_it_is(x):
    """Gives its argument, but only after making a tensor where that says it is."""
    return x * torch.tensor(2.0 if x.is_cuda == torch.ones(1, device=x.device).is_cuda else 0, device=x.device) / 2


def in_inference(x):
    with torch.inference_mode():
        return torch.nn.functional.linear(x, x).to(x.dtype).reshape(-1).softmax(0)


def gradient_with_saving_on_the_host(x):
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return torch.autograd.grad(x.requires_grad_().exp().sum(), x)[0]


def added_in_place(x):
    return x.to_sparse().add_(x.flip(0).to_sparse()).coalesce()


ROUTES = {
    "pickle": lambda x: pickle.loads(pickle.dumps(x[1:])),
    "save": lambda x: reloaded({"x": x.T})["x"],
    "older format": lambda x: reloaded(x, _use_new_zipfile_serialization=False),
    "saved FP8": lambda x: reloaded(x.to(torch.float8_e5m2)).float(),
    "saved sparse": lambda x: reloaded(x.to_sparse()),
    "saved parameter": lambda x: reloaded(torch.nn.Parameter(x)),
    "to another process": lambda x: pickle.loads(ForkingPickler.dumps(x[1:])),
    "copy": copy.copy,
    "deepcopy": lambda x: copy.deepcopy(x.to_sparse()),
    "storage": lambda x: torch.empty(0).set_(x.untyped_storage().clone()),
    "DLPack": lambda x: torch.from_dlpack(x[1:, 1:]),
    "DLPack copy": lambda x: torch.from_dlpack(x, copy=True),
    "capsule": lambda x: torch.from_dlpack(to_dlpack(x.T)),
    "vmap": func.vmap(where_it_is),
    "nested vmap": func.vmap(func.vmap(where_it_is)),
    "grad": func.grad(lambda x: where_it_is(x).square().sum()),
    "grad across": func.grad(lambda x: x.cpu().cuda().square().sum()),
    "jacrev": func.jacrev(where_it_is),
    "jvp": lambda x: func.jvp(where_it_is, (x,), (x,))[1],
    "functionalize": func.functionalize(lambda x: where_it_is(x).add_(1)),
    "COO": lambda x: x.to_sparse(),
    "COO indices": lambda x: x.to_sparse().indices(),
    "COO in place": added_in_place,
    "CSR": lambda x: x.to_sparse_csr(),
    "BSC rows": lambda x: x.to_sparse_bsc((2, 2)).row_indices(),
    "sparse product": lambda x: x.to_sparse_csr() @ x,
    "sparse factory": lambda x: torch.sparse_coo_tensor(x[:1].long() % 4, x[0], (4,)),
    "sparse move": lambda x: x.cpu().to_sparse().to(x.device),
    "nested": lambda x: torch.nested.as_nested_tensor([x, x[:2]]).sin().unbind()[1],
    "jagged": lambda x: where_it_is(torch.nested.as_nested_tensor([x, x[:2]], layout=torch.jagged)).values(),
    "inference": in_inference,
    "saving hooks": gradient_with_saving_on_the_host,
    "scattered gradient": lambda x: torch.autograd.grad(x.requires_grad_().max(0)[0].sum(), x)[0],
    "conjugates": lambda x: torch.linalg.pinv(torch.complex(x, x.T.square())),
}


@pytest.mark.parametrize("name", ROUTES)
def test_route_keeps_the_place_and_the_values(name):
    x = torch.arange(16.0).view(4, 4) / 4 + torch.eye(4)
    on_device, on_host = ROUTES[name](x.cuda()), ROUTES[name](x.clone())
    assert (on_device.device.type, on_host.device.type) == ("cuda", "cpu")
    torch.testing.assert_close(on_device.cpu(), on_host)


def test_a_saved_file_names_the_device_as_torch_does():
    torch.save(torch.ones(2, device="cuda"), file := io.BytesIO())
    places = []
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location=lambda data, place: places.append(place) or data)
    assert places == ["cuda:0"] and not loaded.is_cuda and loaded.tolist() == [1, 1]


@pytest.mark.parametrize(("target", "kind"), [("gfx942", 10), ("sm90", 2)])
def test_dlpack_shares_memory_and_names_the_vendor(target, kind):
    with emu.device(target):
        x = torch.zeros(4, device="cuda")
        (shared := torch.from_dlpack(x[2:])).add_(1)
        assert (x.__dlpack_device__(), shared.data_ptr(), x.tolist()) == ((kind, 0), x.data_ptr() + 8, [0, 0, 1, 1])
        assert not torch.from_dlpack(x, device="cpu").is_cuda


def test_a_lazy_module_is_made_on_the_device():
    module = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.LazyBatchNorm1d()).cuda()
    assert module(torch.randn(2, 3, device="cuda")).is_cuda and all(p.is_cuda for p in module.state_dict().values())


def test_pinned_tensors():
    x = torch.ones(4)
    pinned = x.pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned() and pinned.pin_memory() is pinned and not pinned.is_cuda
    assert not any(each.is_pinned() for each in (x, pinned + 1, pinned.clone(), pinned.cuda()))
    assert torch.empty_like(x, pin_memory=True).is_pinned() and torch.tensor([1], pin_memory=True).is_pinned()
    assert x.cuda().to("cpu", non_blocking=True).is_pinned()
    assert all(batch.is_pinned() for batch in DataLoader(x, pin_memory=True))
    with pytest.raises(RuntimeError, match="only dense CPU tensors can be pinned"):
        x.cuda().pin_memory()


def test_what_belongs_on_the_host_stays_there():
    x = torch.ones(3, 2, 1, device="cuda")
    packed = pack_padded_sequence(x, [3, 2])
    assert packed.data.is_cuda and not packed.batch_sizes.is_cuda
    assert torch.nn.GRU(1, 1).cuda()(packed)[0].data.is_cuda
    assert not torch.zeros(x.sum().int()).is_cuda
    host = torch.ones(2, requires_grad=True)
    assert not torch.autograd.grad(host.cuda().sum(), host)[0].is_cuda


def test_a_users_mode_sees_the_operators_as_they_were_called():
    x = torch.ones(4, 4, dtype=torch.half, device="cuda")
    with FlopCounterMode(display=False) as counter:
        assert (x @ x).is_cuda
    assert counter.get_total_flops() == 2 * 4**3


def test_a_jagged_tensor_has_gradients():
    values = torch.arange(10.0, device="cuda").view(5, 2).requires_grad_()
    jagged = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2, 5], device="cuda"))
    (jagged * jagged).values().sum().backward()
    assert values.grad.is_cuda
    assert torch.equal(values.grad, 2 * values)


class Boxed(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        box = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)
        box.inner = inner
        return box

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return cls(operator(*[arg.inner if isinstance(arg, cls) else arg for arg in args], **kwargs or {}))


def test_a_wrapper_is_where_its_contents_are_and_takes_no_memory():
    inner = torch.ones(1000, device="cuda")
    before = torch.cuda.memory_allocated()
    box = Boxed(inner)
    assert torch.cuda.memory_allocated() == before
    assert box.is_cuda and (box + box).is_cuda and (box + box).inner.is_cuda
    assert not Boxed(torch.ones(3)).is_cuda
