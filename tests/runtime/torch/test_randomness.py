import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.usefixtures("gpu")

DRAWING = {
    "binomial": lambda x: torch.binomial(100 * x, x / 2),
    "Beta": lambda x: torch.distributions.Beta(x, x).sample(),
    "log_normal": lambda x: x.clone().log_normal_(),
    "initialiser": lambda x: torch.nn.init.orthogonal_(x.clone()),
    "inside a module": lambda x: torch.nn.LSTM(8, 8, 2, dropout=0.5, device="cuda")(x)[0],
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.5),
    "host model": lambda x: torch.rand_like(x.cpu(), device="cuda"),
}
NOT_DRAWING = {
    "lgamma": torch.lgamma,
    "dropout in evaluation": lambda x: F.dropout(x, training=False),
    "rrelu in evaluation": F.rrelu,
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    "own generator": lambda x: x.normal_(generator=torch.Generator("cuda")),
    "on the host": lambda x: torch.rand(4),
}


@pytest.mark.parametrize("name", DRAWING)
def test_draws_come_from_the_devices_generator(name):
    x, host_state = torch.ones(8, 8, device="cuda"), torch.get_rng_state()
    torch.cuda.manual_seed(1)
    first, second = DRAWING[name](x), DRAWING[name](x)
    torch.cuda.manual_seed(1)
    assert torch.equal(DRAWING[name](x), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), host_state)


@pytest.mark.parametrize("name", NOT_DRAWING)
def test_other_operators_leave_it(name):
    state = torch.cuda.get_rng_state()
    NOT_DRAWING[name](torch.ones(8, 8, device="cuda"))
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask_again(is_reentrant):
    values = torch.ones(1000, device="cuda", requires_grad=True)
    kept = checkpoint(torch.nn.functional.dropout, values, use_reentrant=is_reentrant)
    kept.sum().backward()
    assert torch.equal(values.grad, kept)
