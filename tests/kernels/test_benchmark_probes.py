"""The benchmarks reach into the emulator, so a change there must not leave them broken."""

import pytest
import torch

from emu import clock
from tools.benchmarks import measure, small_suite, tuned_kernels
from tools.benchmarks.processes import in_new_process


def test_a_first_launch_is_split_between_triton_and_the_emulator():
    figures = in_new_process(measure.first_launch, "vector add", "gfx942")
    assert figures["right"] and min(figures[clock.COMPILER], figures[clock.EMULATOR]) > 0


def test_the_kernels_with_atomics_are_right(gpu):
    generator = torch.Generator().manual_seed(0)
    x, weight, d_out = (torch.randint(-4, 5, (rows, 64), generator=generator).float() for rows in (128, 64, 128))
    on_device = [tensor.half().cuda() for tensor in (x, weight, d_out)]
    assert torch.equal(tuned_kernels.matmul(*on_device[:2], splits=2).cpu(), x @ weight)
    expected = torch.cat([(d_out @ weight.T).flatten(), (x.T @ d_out).flatten()])
    assert torch.equal(tuned_kernels.linear_backward(*on_device).cpu(), expected)


@pytest.mark.slow
def test_the_small_suite_runs_on_every_side():
    count, totals = small_suite.totals_of(small_suite.measure(None, "gfx942", count=3, seed=0, cpu_time=False))
    assert count == 3 and len(totals) == 5
    assert totals[small_suite.COLD][clock.COMPILER] > 0 == totals[small_suite.INTERPRETER][clock.COMPILER]
