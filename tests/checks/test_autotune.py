"""The `autotune` check: would a GPU's trials change the result?"""

import warnings

import pytest
import torch
import triton
import triton.language as tl

import emu

pytestmark = pytest.mark.each_release


@triton.jit
def accumulate(source, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(source + tl.arange(0, BLOCK))))


@triton.jit
def negate(source, total, BLOCK: tl.constexpr):
    tl.store(total + 1, -tl.load(total + 1) - 1)


@triton.jit
def clamp_in_place(source, total, BLOCK: tl.constexpr):
    elements = source + tl.arange(0, BLOCK)
    tl.store(elements, tl.minimum(tl.load(elements), 0))


@triton.jit
def append(source, total, BLOCK: tl.constexpr):
    tl.store(source + 63 + tl.atomic_add(total, 1), 7)


def launch(kernel, engine="isa", arrays=False, config_hook=None, warps=(1, 2), **options):
    """Gives the findings and the total."""
    configs = [triton.Config({"BLOCK": 64}, num_warps=count, pre_hook=config_hook) for count in warps]
    tuned = triton.autotune(configs, key=[], **options)(kernel)
    with emu.device(engine=engine, check="autotune") as gpu, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", emu.FindingWarning)
        source, total = torch.ones(64, dtype=torch.int32), torch.zeros(2, dtype=torch.int32)
        source, total = (source.numpy(), total.numpy()) if arrays else (source.cuda(), total.cuda())
        tuned[(1,)](source, total)
        assert len(gpu.launches) == 1
        return [str(each.message) for each in caught if each.category is emu.FindingWarning], total.tolist()


@pytest.mark.parametrize("engine", ["isa", "tl"])
@pytest.mark.parametrize(
    ("kernel", "line", "place", "result"),
    [(accumulate, "tl.atomic_add(total", "element 0", [64, 0]), (negate, "tl.store(total + 1", "element 1", [0, -1])],
)
def test_an_update_is_found_on_its_line_and_made_once(kernel, line, place, result, engine):
    [finding], total = launch(kernel, engine)
    assert line in finding and f"{place} of total" in finding and "restore_value" in finding
    assert total == result


def test_a_fault_in_the_second_run_is_a_finding():
    [finding], total = launch(append)
    assert "faults when it runs again" in finding and "tuned[(1,)](source, total)" in finding and total == [1, 0]


def zero_total(arguments, reset_only=False):
    arguments["total"].zero_()


@pytest.mark.parametrize("arrays", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"restore_value": ["total"]},
        {"reset_to_zero": ["total"]},
        {"pre_hook": zero_total},
        {"config_hook": zero_total},
        {"warps": (1,)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_each_remedy_is_understood(options, arrays):
    assert launch(accumulate, arrays=arrays, **options) == ([], [64, 0])


def test_protecting_another_argument_is_no_remedy():
    assert launch(accumulate, restore_value=["source"])[0]


def test_an_update_that_a_repeat_does_not_change_is_sound():
    assert not launch(clamp_in_place)[0]
