"""The example kernels on ragged shapes."""

import runpy

import pytest
import torch

from kernels import flash_attention, matmul, prefix_sum, recurrence, rms_norm, softmax, vector_add
from kernels.verify import worst_error
from tests.support.marks import each_release, slow
from tests.support.targets import on_each_gpu
from tools.benchmarks.cases import CASES

ROWS = [(1, 1), (3, 63), slow((5, 257)), slow((2, 1025)), (67, 781)]


@pytest.fixture(autouse=True)
def seeded(each_gpu):
    torch.manual_seed(0)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device="cuda")


@pytest.mark.parametrize("length", [1, 63, 1023, 1025, 98_432])
def test_vector_add(length):
    x, y = normal(length), normal(length)
    assert torch.equal(vector_add.vector_add(x, y), x + y)


@pytest.mark.parametrize("shape", ROWS)
def test_softmax(shape):
    x = normal(*shape) * 5
    assert worst_error(softmax.softmax(x), softmax.reference(x)) <= softmax.TOLERANCE


@pytest.mark.parametrize("shape", ROWS)
def test_rms_norm(shape):
    inputs = normal(*shape), normal(shape[1])
    assert worst_error(rms_norm.rms_norm(*inputs), rms_norm.reference(*inputs)) <= rms_norm.TOLERANCE


@pytest.mark.parametrize("shape", ROWS)
def test_prefix_sum(shape):
    x = torch.randint(-99, 99, shape, device="cuda").float()
    assert worst_error(prefix_sum.prefix_sum(x), prefix_sum.reference(x)) == 0


@pytest.mark.parametrize("shape", [(1, 1), (17, 65), (301, 200)])
def test_recurrence(shape):
    inputs = torch.rand(shape, device="cuda"), normal(*shape)
    assert worst_error(recurrence.recurrence(*inputs), recurrence.reference(*inputs)) <= recurrence.TOLERANCE


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("m", "n", "k"), [slow(1, 1, 1), (65, 33, 17), (130, 96, 208)])
def test_matmul(m, n, k, dtype):
    a, b = normal(m, k, dtype=dtype), normal(k, n, dtype=dtype)
    assert worst_error(matmul.matmul(a, b), matmul.reference(a, b)) <= matmul.TOLERANCE[dtype]


@pytest.mark.parametrize("shape", [slow((1, 1, 16)), slow((3, 65, 32)), each_release((2, 203, 64))])
def test_flash_attention(shape):
    inputs = normal(3, *shape, dtype=torch.float16)
    error = worst_error(flash_attention.flash_attention(*inputs), flash_attention.reference(*inputs))
    assert error <= flash_attention.TOLERANCE


@pytest.mark.parametrize("each_gpu", ["gfx942"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_benchmark_case_is_right(name):
    case = CASES[name]
    inputs = case.make_inputs()
    assert worst_error(case.run(*(tensor.cuda() for tensor in inputs)), case.reference(*inputs)) <= case.tolerance


@pytest.mark.parametrize(
    "run",
    [
        lambda: softmax.softmax(normal(3, 781)),
        lambda: matmul.matmul(*normal(2, 70, 70, dtype=torch.bfloat16)),
        lambda: flash_attention.flash_attention(*normal(3, 1, 70, 32, dtype=torch.float16)),
    ],
)
@on_each_gpu(quick=("gfx942", "gfx1201", "gfx1250"))
def test_stepper_gives_the_same_bits_and_counts(run, each_gpu, monkeypatch):
    native = run()
    monkeypatch.setenv("EMU_STEPPER", "1")
    torch.manual_seed(0)
    assert torch.equal(run(), native)
    assert each_gpu.launches[0].counts == each_gpu.launches[1].counts


@pytest.mark.parametrize("each_gpu", ["gfx942"], indirect=True)
@pytest.mark.parametrize("example", [vector_add, softmax, rms_norm, prefix_sum, recurrence, matmul, flash_attention])
def test_example_runs_as_a_script(example, capsys):
    runpy.run_path(example.__file__, run_name="__main__")
    assert "on cuda:0 verified" in capsys.readouterr().out
