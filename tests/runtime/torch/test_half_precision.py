"""Expected values are computed in float64 on the CPU, and rounded once."""

import pytest
import torch
import torch.nn.functional as F

from emu.runtime.torch.operators import half_precision
from emu.runtime.torch.operators.registry import overloads

pytestmark = pytest.mark.usefixtures("gpu")
each_half = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def numbers(dtype, *shape, seed=0):
    return (0.5 + torch.rand(*shape, generator=torch.Generator().manual_seed(seed))).to(dtype)


def labels(x):
    return torch.arange(len(x), device=x.device) % 2


def foreach_add(x):
    torch._foreach_add_([x := x.clone()], 0.1)
    return x


WITH_NUMBERS = {
    "add": lambda x: x + 0.1,
    "rsub": lambda x: 0.1 - x,
    "alpha": lambda x: torch.add(x, x, alpha=0.1),
    "in place": lambda x: x.clone().sub_(0.1),
    "out": lambda x: torch.add(x, 0.1, out=x.new_empty(0)),
    "host scalar": lambda x: x + torch.tensor(0.1),
    "list": foreach_add,
    "lerp": lambda x: x.lerp(-x, 0.1),
    "leaky_relu": lambda x: F.leaky_relu(-x, 0.1),
    "expanded": lambda x: x.expand(3, -1) + 0.1,
}


@each_half
@pytest.mark.parametrize("name", WITH_NUMBERS)
def test_a_python_number_is_not_rounded(name, dtype):
    x = numbers(dtype, 1000)
    assert torch.equal(WITH_NUMBERS[name](x.cuda()).cpu(), WITH_NUMBERS[name](x.float()).to(dtype))


def test_a_scalar_on_the_device_is_loaded_as_the_common_type():
    x, large = torch.full((2,), 2.0**-10, dtype=torch.half, device="cuda"), torch.tensor(2.0**17)
    assert (x * large).tolist() == [128, 128] and (x * large.cuda()).isinf().all()


SUMS = {
    "nll_loss": lambda x: F.nll_loss(x, labels(x)),
    "mse_loss": lambda x: F.mse_loss(x, torch.zeros_like(x)),
    "sum": lambda x: x.sum(0),
    "cumsum": lambda x: x.cumsum(0),
    "var": lambda x: x.var(0),
    "norm": lambda x: x.norm(dim=0),
    "matmul": lambda x: x.T @ x,
    "dot": lambda x: x[:, 0].dot(x[:, 1]),
    "avg_pool": lambda x: F.avg_pool1d(x.T, 2048),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0].detach(), training=True),
    "embedding": lambda x: F.embedding(labels(x), x),
    "embedding_bag": lambda x: F.embedding_bag(labels(x)[None], x, mode="sum"),
    "index": lambda x: x[labels(x)],
    "broadcast": lambda x: x[0] + torch.zeros_like(x),
    "interpolate": lambda x: F.interpolate(x[None, :2], scale_factor=1024),
    "pad": lambda x: F.pad(x[None, :2], (0, 2048), mode="replicate"),
}


@each_half
@pytest.mark.parametrize("name", SUMS)
def test_long_sums_are_rounded_once_in_both_passes(name, dtype):
    def run(x):
        result = SUMS[name](x.requires_grad_())
        result.backward(numbers(dtype, result.shape, seed=1).to(x))
        return result.detach().cpu(), x.grad.cpu()

    x = numbers(dtype, 4096, 4)
    for got, exact in zip(run(x.cuda()), run(x.double()), strict=True):
        assert got.dtype == dtype
        assert (got - exact).abs().max() <= torch.finfo(dtype).eps * exact.abs().max()


@each_half
def test_cross_entropy_of_many_rows(dtype):
    logits = torch.zeros(4096, 2000, dtype=dtype, device="cuda")
    assert F.cross_entropy(logits, labels(logits)).item() == torch.tensor(2000.0).log().to(dtype).item()


@each_half
def test_dropout_scales_in_float32(dtype):
    x = numbers(dtype, 1000)
    result = F.dropout(x.cuda(), 0.1).cpu()
    kept = result != 0
    assert 850 < kept.sum() < 950 and torch.equal(result[kept], (x.float() * (1 / 0.9)).to(dtype)[kept])


@each_half
def test_running_statistics_are_updated(dtype):
    norm, x = torch.nn.BatchNorm1d(4, momentum=1, dtype=dtype, device="cuda"), numbers(dtype, 512, 4)
    norm(x.cuda())
    assert torch.equal(norm.running_mean.cpu(), x.double().mean(0).to(dtype))


@each_half
def test_uniform_numbers_stay_below_one(dtype):
    assert torch.rand(1 << 16, dtype=dtype, device="cuda").max() < 1
    assert torch.empty(1 << 16, dtype=dtype, device="cuda").uniform_(2, 3).max() < 3


REFUSED = {
    "mixed product": lambda x: x @ x.float(),
    "inverse": torch.linalg.inv,
    "number out of range": lambda x: x.masked_fill(x > 0, -1e9),
    "result in an integer": lambda x: x.int().add_(x),
    "overlap": lambda x: x[0].expand(2, 2).add_(0.1),
    "FP8 arithmetic": lambda x: x.to(torch.float8_e5m2) + 1,
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_a_gpu_refuses_still_fails(name):
    with pytest.raises(RuntimeError):
        REFUSED[name](torch.eye(2, dtype=torch.half, device="cuda"))


def test_the_largest_number_is_that_of_the_type():
    assert torch.tensor(torch.inf, dtype=torch.half, device="cuda").nan_to_num().item() == 65504


def test_the_lists_name_real_operators():
    assert [name for name in half_precision.LEFT_TO_THE_CPU if not overloads(f"{name} {name}_")] == []


INDEXING = {
    "index": lambda x, i: x[i],
    "put": lambda x, i: x.index_put((i,), x[:2]),
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "scatter": lambda x, i: x.scatter(0, i[:, None], x),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "index_select": lambda x, i: x[:, 0].index_select(0, i),
    "flip": lambda x, i: x.flip(1),
    "cat": lambda x, i: torch.cat([x, x.T], 1),
    "fill": lambda x, i: x.masked_fill(i.new_ones(4).bool(), 2),
    "in place": lambda x, i: x.clone().index_fill_(0, i, 2),
}


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, torch.float8_e5m2, torch.uint16], ids=str)
@pytest.mark.parametrize("name", INDEXING)
def test_indexing_takes_any_type(name, dtype):
    x, index = torch.arange(16.0).view(4, 4) % 7, torch.tensor([3, 1])
    result = INDEXING[name](x.to(dtype).cuda(), index.cuda())
    assert result.is_cuda and torch.equal(result, INDEXING[name](x, index).to(dtype).cuda())
