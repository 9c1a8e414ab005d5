"""Layers that torch has only for a GPU, against the CPU's other ways to the same results in float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.func import _random

import emu

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture(autouse=True)
def seeded(gpu):
    torch.manual_seed(0)


def drawn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


def exact(tensor):
    return tensor.detach().cpu().double().requires_grad_()


def assert_close(results, expected, dtype):
    for result, each in zip(results, expected, strict=True):
        assert result.is_cuda
        torch.testing.assert_close(result.cpu(), each.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_fused_rms_norm(dtype):
    values, weight, grad = drawn(3, 5, 4, 64, dtype=dtype), drawn(4, 64, dtype=dtype), drawn(3, 5, 4, 64, dtype=dtype)
    result, inverse_rms = aten._fused_rms_norm(values, [4, 64], weight, 0.1)
    grads = aten._fused_rms_norm_backward(grad, values, [4, 64], inverse_rms, weight, [True, True])
    wide = exact(values), exact(weight)
    expected = wide[0] / (wide[0].square().mean((2, 3), keepdim=True) + 0.1).sqrt() * wide[1]
    assert_close([result, *grads], [expected, *torch.autograd.grad(expected, wide, exact(grad))], dtype)
    assert aten._fused_rms_norm_backward(grad, values, [4, 64], inverse_rms, None, [True, False])[1] is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_steps_of_batch_norm_over_two_processes(dtype):
    values = (drawn(8, 3, 4, 5, dtype=dtype) + 2).contiguous(memory_format=torch.channels_last)
    weight, bias, grad = drawn(3), drawn(3), drawn(8, 3, 4, 5, dtype=dtype)
    running, counts = [drawn(3), drawn(3).abs()], torch.tensor([60, 100], dtype=torch.int32, device="cuda")
    wide, wide_running = [exact(each) for each in (values, weight, bias)], [exact(each).detach() for each in running]
    expected = F.batch_norm(wide[0], *wide_running, *wide[1:], training=True, momentum=0.2, eps=0.01)
    expected_grads = torch.autograd.grad(expected, wide, exact(grad))

    local = map(torch.stack, zip(*(torch.batch_norm_stats(part, 0.01) for part in values.split([3, 5])), strict=True))
    statistics = torch.batch_norm_gather_stats_with_counts(values, *local, *running, 0.2, 0.01, counts.float())
    result = torch.batch_norm_elemt(values, weight, bias, *statistics, 0.01)
    *sums, grad_weight, grad_bias = torch.batch_norm_backward_reduce(
        grad, values, *statistics, weight, True, True, True
    )
    grad_values = torch.batch_norm_backward_elemt(grad, values, *statistics, weight, *sums, counts)
    assert result.stride() == values.stride()
    assert_close([result, grad_values], [expected, expected_grads[0]], dtype)
    assert_close([*running, grad_weight, grad_bias], [*wide_running, *expected_grads[1:]], torch.float32)


def test_statistics_with_one_count():
    values = drawn(2, 6, 3)
    local = map(torch.stack, zip(*(torch.batch_norm_stats(part, 0.0) for part in values), strict=True))
    statistics = torch.batch_norm_gather_stats(values[0], *local, None, None, 0.1, 0.0, 6)
    assert_close(statistics, [exact(values).mean((0, 1)), 1 / exact(values).std((0, 1), correction=0)], torch.float32)


@pytest.mark.parametrize("gates", [4, 3])
def test_recurrent_cell_and_its_gradients(gates):
    """With weights that only select, the CPU's cell takes the gates as its input and its hidden bias."""
    leaves = [drawn(1, gates * 5), drawn(1, gates * 5), drawn(1, 5), drawn(gates * 5), drawn(gates * 5)]
    leaves = [each.requires_grad_() for each in leaves]
    wide = input_gates, hidden_gates, state, input_bias, hidden_bias = [exact(each) for each in leaves]
    rest = torch.eye(gates * 5).double(), torch.zeros(gates * 5, 5).double(), input_bias, hidden_bias + hidden_gates[0]
    if gates == 4:
        results, expected = aten._thnn_fused_lstm_cell(*leaves)[:2], torch.lstm_cell(input_gates, (state, state), *rest)
    else:
        results, expected = aten._thnn_fused_gru_cell(*leaves)[:1], [torch.gru_cell(input_gates, state, *rest)]
    grads = [torch.randn_like(each) for each in results]
    assert_close(results, expected, torch.float32)
    wanted = torch.autograd.grad(expected, wide, [exact(each) for each in grads])
    assert_close(torch.autograd.grad(results, leaves, grads), wanted, torch.float32)


@pytest.mark.parametrize("kind", [torch.nn.LSTMCell, torch.nn.GRUCell])
def test_half_precision_cell_rounds_once_after_its_products(kind):
    cell, values = kind(4, 64), torch.eye(4)  # the products are exact
    result = cell.to("cuda", torch.bfloat16)(values.to("cuda", torch.bfloat16))
    expected = cell.to("cpu", torch.float64)(values.double())
    torch.testing.assert_close(result[0].cpu().double(), expected[0], rtol=2**-8, atol=1e-7)


def test_fused_dropout_keeps_the_share_that_it_is_given():
    values = drawn(64, 64, dtype=torch.bfloat16).requires_grad_()
    result, mask = torch._fused_dropout(values, 0.7)
    assert mask.dtype == torch.uint8
    assert mask.float().mean().item() == pytest.approx(0.7, abs=0.03)
    grad = torch.randn_like(result)
    found = [result, *torch.autograd.grad(result, values, grad)]
    assert_close(found, [exact(each) * mask.cpu() / 0.7 for each in (values, grad)], torch.bfloat16)
    masks = [torch._fused_dropout(values, 0.5, torch.Generator("cuda").manual_seed(3))[1] for _ in range(2)]
    assert torch.equal(*masks)


def test_depthwise_convolution():
    values, weight, bias = (drawn(*shape, dtype=torch.float16) for shape in ((2, 3, 9, 9), (6, 1, 3, 2), (6,)))
    result = aten._conv_depthwise2d(values, weight, [3, 2], bias, [2, 1], [1, 0], [1, 2])
    assert_close([result], [F.conv2d(*map(exact, (values, weight, bias)), (2, 1), (1, 0), (1, 2), 3)], torch.float16)


def test_keys_follow_the_known_answer_of_philox():
    """Random123's kat_vectors, for philox4x32-10 with zeros as the key and the counter."""
    key = _random.key(0, device="cuda")
    assert _random.split(key, 3)[0].tolist() == [0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C]
    assert _random.fold_in(key, 2).tolist() == _random.split(key, 3)[2].tolist()
    assert (_random.uniform(key, (4,)) * 2**24).tolist() == [0x27E8D5, 0x69C58D, 0x57AC4C, 0x00DBD8]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_each_key_of_a_batch_draws_its_own_numbers(dtype):
    keys = _random.split(_random.key(7, device="cuda"), 2)
    normal = _random.normal(keys[:, None], (2, 5001), mean=3, std=2, dtype=dtype)
    assert torch.equal(normal[1], _random.normal(keys[1], (5001,), mean=3, std=2, dtype=dtype))
    assert [each.item() for each in torch.std_mean(normal)] == pytest.approx([2, 3], abs=0.08)
    uniform = _random.uniform(keys[0], (5001,), low=-1, high=3, dtype=dtype)
    assert [each.item() for each in (*uniform.aminmax(), uniform.mean())] == pytest.approx([-1, 3, 1], abs=0.06)


@pytest.mark.parametrize("name", ["cudnn_grid_sampler", "_cslt_sparse_mm"])
def test_operator_of_a_vendor_library_says_that_it_is_not_emulated(name):
    with pytest.raises(emu.UnsupportedError, match=f"^Could not run 'aten::{name}': it is not emulated.*$") as raised:
        getattr(torch, name)(drawn(4, 4), drawn(4, 4))
    assert isinstance(raised.value, NotImplementedError)


@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 5), (2, 5, 3)])
def test_lu_without_pivoting(shape):
    """The factors are unique, so a product of known ones must give them back."""
    *batch, rows, columns = shape
    rank = min(rows, columns)
    lower = 3 * drawn(*batch, rows, rank, dtype=torch.float64).tril(-1) + torch.eye(rows, rank, device="cuda")
    upper = drawn(*batch, rank, columns, dtype=torch.float64).triu(1) + torch.eye(rank, columns, device="cuda")
    permutation, *factors = torch.linalg.lu(lower @ upper, pivot=False)
    assert_close(factors, [lower.cpu(), upper.cpu()], torch.float64)
    assert permutation.shape == (0,)
    _, pivots = torch.linalg.lu_factor(lower @ upper, pivot=False)
    assert (pivots == torch.arange(1, rank + 1, device="cuda")).all()


def test_lu_without_pivoting_reports_a_zero_pivot():
    swap = torch.tensor([[0.0, 1.0], [1.0, 0.0]], device="cuda")
    assert torch.linalg.lu_factor_ex(swap, pivot=False).info == 1
    with pytest.raises(RuntimeError, match=r"U\[1,1\] is zero"):
        torch.linalg.lu_factor(swap, pivot=False)


def test_the_jiterator_is_refused():
    double = torch.cuda.jiterator._create_jit_fn("template <typename T> T twice(T x) { return x + x; }")
    with pytest.raises(emu.UnsupportedError, match="jiterator"):
        double(drawn(3))


def test_an_out_argument_gets_what_the_plain_form_gives():
    matrix = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda")
    out = tuple(torch.empty(0, device="cuda") for _ in range(3))
    _, lower, upper = torch.linalg.lu(matrix, pivot=False, out=out)
    assert lower is out[1] and (lower.tolist(), upper.tolist()) == ([[1, 0], [3, 1]], [[1, 2], [0, -2]])
    counts = torch.empty(2, dtype=torch.int64, device="cuda")
    assert torch.histc(matrix.long(), 2, out=counts).tolist() == [2, 2]
    with pytest.raises(RuntimeError):
        torch.linalg.lu(matrix, out=(counts, counts, counts))


def test_the_median_of_nothing_takes_any_type():
    medians, indices = torch.empty(3, 0, 5, dtype=torch.bool, device="cuda").median(0)
    assert (medians.shape, medians.dtype, indices.dtype) == ((0, 5), torch.bool, torch.int64)


def test_the_sign_of_a_complex_infinity_keeps_its_finite_part():
    values = torch.tensor([complex("inf+1j"), 3 - 4j, 0], device="cuda")
    expected = torch.tensor([[float("nan"), 0], [0.6, -0.8], [0, 0]], device="cuda")
    torch.testing.assert_close(torch.view_as_real(values.sgn()), expected, equal_nan=True)
