"""A seed gives a GPU's numbers. The printed ones are from published runs on real cards, as of Triton's tutorials."""

import math

import pytest
import torch
import triton
import triton.language as tl

import emu


@pytest.fixture(autouse=True)
def seeded(gpu):
    torch.manual_seed(0)


def offset():
    return torch.cuda.default_generators[0].get_offset()


def assert_printed_as(tensor, printed):
    torch.testing.assert_close(tensor.cpu().double(), torch.tensor(printed).double(), rtol=0, atol=6e-5)


@pytest.mark.parametrize(
    ("draw", "dtype", "seed", "printed"),
    [
        (torch.rand, torch.float32, 0, [0.3990, 0.5167, 0.0249, 0.9401, 0.9459]),
        (torch.randn, torch.float32, 0, [-0.9247, -0.4253, -2.6438, 0.1452, -0.1209]),
        (torch.randn, torch.float32, 10, [-0.1029, 1.6810, -0.2708]),
        (torch.randn, torch.float64, 0, [-0.3104, -0.0343, 0.1756, -2.2804, 0.5039]),
    ],
)
@pytest.mark.parametrize("has_own_generator", [False, True])
def test_the_first_numbers(draw, dtype, seed, printed, has_own_generator):
    generator = (torch.Generator("cuda") if has_own_generator else torch.cuda.default_generators[0]).manual_seed(seed)
    numbers = draw(len(printed), dtype=dtype, device="cuda", **{"generator": generator} if has_own_generator else {})
    assert_printed_as(numbers, printed)
    assert generator.get_offset() == 4


@pytest.mark.parametrize(
    ("target", "printed"), [("sm90", [0.6724, 1.2141, 0.9733]), ("gfx1100", [0.9584, 0.7074, 1.3011])]
)
def test_a_large_tensor_depends_on_the_size_of_the_card(target, printed):
    with emu.device(target):
        torch.manual_seed(0)
        total = torch.rand(98432, device="cuda") + torch.rand(98432, device="cuda")
        assert_printed_as(total[:3], [1.3713, 1.3076, 0.4940])
        assert_printed_as(total[-3:], printed)


def test_a_radeon_gave_this_product_of_normal_halves():
    with emu.device("gfx1100"):
        torch.manual_seed(0)
        a, b = (torch.randn(512, 512, dtype=torch.float16, device="cuda") for _ in range(2))
        assert_printed_as((a[[0, -1]] @ b[:, [0, -1]]), [[-30.4844, 3.8965], [-17.5938, 43.1250]])


@triton.jit
def philox(out, seed, position, streams: tl.constexpr):
    stream = tl.arange(0, streams).to(tl.uint32)
    zero = stream * 0
    first, second, third, fourth = tl.philox(seed, zero + position.to(tl.uint32), zero, stream, zero)
    tl.store(out + stream, first)
    tl.store(out + streams + stream, second)
    tl.store(out + 2 * streams + stream, third)
    tl.store(out + 3 * streams + stream, fourth)


def words(position, seed=0):
    """From Triton's own Philox: a row for each word of a call, and a column for each thread."""
    out = torch.empty(4, 64, dtype=torch.int64, device="cuda")
    philox[(1,)](out, seed, position + 2**32, 64)
    return out.cpu()


def test_integers_take_one_word_or_two_for_a_wide_range():
    torch.manual_seed(seed := 2**40 + 7)
    assert torch.randint(-3, 8, (64,), device="cuda").tolist() == (words(0, seed)[0] % 11 - 3).tolist()
    assert torch.empty(64, device="cuda").random_(9).tolist() == (words(1, seed)[0] % 9).tolist()
    wide = [((high << 32) + low) % 10**12 for high, low in words(2, seed)[:2].T.tolist()]
    assert torch.randint(10**12, (64,), device="cuda").tolist() == wide


def test_threads_go_round_again_when_a_call_is_used_up():
    threads = 32 * 2048
    with emu.device("gfx1201"):
        torch.manual_seed(0)
        drawn = torch.randint(1000, (5 * threads + 64,), device="cuda")
        assert offset() == 8
        assert drawn.unfold(0, 64, threads).tolist() == (torch.cat([words(0), words(1)[:2]]) % 1000).tolist()


def test_bernoulli_and_exponential_transform_uniform_numbers():
    shares = [words(position) / 2**32 for position in (0, 1, 2)]
    assert torch.empty(64, device="cuda").bernoulli_(0.3).tolist() == (shares[0][0] < 0.3).tolist()
    torch.testing.assert_close(torch.empty(64, device="cuda").exponential_(2).cpu(), -shares[1][0].log() / 2)
    chances = torch.linspace(0, 1, 256)
    assert torch.bernoulli(chances.cuda()).tolist() == (shares[2].T.flatten() <= chances).tolist()
    assert offset() == 20


def test_permutations_are_even_with_or_without_equal_keys():
    """Two keys have 5 bits, so some of these are equal."""
    assert 270 < sum(torch.randperm(2, device="cuda")[0].item() for _ in range(600)) < 330
    assert offset() == 600 * 8
    assert torch.randperm(50_000, device="cuda").sort().values.tolist() == list(range(50_000))


def test_elements_are_filled_in_the_order_of_memory():
    expected = torch.rand(6, 4, device="cuda")
    for view in (torch.empty(6, 4, device="cuda").T, torch.empty(6, 8, device="cuda")[:, ::2].T):
        torch.manual_seed(0)
        assert torch.equal(view.uniform_().T, expected)


def test_parameters_and_types_change_the_same_numbers():
    def again():
        torch.manual_seed(0)
        return torch.empty(1000, device="cuda")

    uniform, normal = again().uniform_(), again().normal_()
    torch.testing.assert_close(again().uniform_(-2, 6), uniform * 8 - 2)
    torch.testing.assert_close(again().normal_(1, 3), normal * 3 + 1)
    assert torch.equal(torch.randn_like(again().half()), normal.half())
    torch.testing.assert_close(torch.view_as_real(again()[:500].cfloat().normal_()).flatten(), normal / math.sqrt(2))


def test_bad_arguments_are_refused_and_draw_nothing():
    values = torch.empty(4, device="cuda")
    for draw in (
        lambda: values.uniform_(2, 1),
        lambda: values.normal_(0, -1),
        lambda: values.long().normal_(),
        lambda: values.char().random_(0, 1000),
        lambda: values.bernoulli_(2.0),
        lambda: values[:1].expand(4).uniform_(),
    ):
        with pytest.raises(RuntimeError):
            draw()
    assert offset() == 0


@pytest.mark.parametrize(
    ("draw", "other_form"),
    [
        (lambda _: torch.randperm(64, device="cuda"), lambda x: torch.randperm(64, out=x.long())),
        (torch.bernoulli, lambda x: torch.bernoulli(x, out=x)),
        (torch.bernoulli, lambda x: x.bernoulli_(x)),
        (lambda x: x.bernoulli_(0.2), lambda x: torch.bernoulli(x, 0.2)),
        (torch.randn_like, lambda x: torch.randn(64, out=x)),
        (lambda x: x.normal_(1, 2), lambda _: torch.normal(1, 2, (64,), device="cuda")),
    ],
)
def test_each_form_of_a_call_draws_the_same(draw, other_form):
    expected = draw(torch.linspace(0, 1, 64, device="cuda"))
    torch.manual_seed(0)
    assert torch.equal(other_form(torch.linspace(0, 1, 64, device="cuda")), expected)


def test_a_graph_draws_when_it_is_replayed():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        numbers = torch.rand(2, device="cuda")
    graph.replay()
    assert_printed_as(numbers, [0.3990, 0.5167])
