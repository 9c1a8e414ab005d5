"""The benchmarks reach into the emulator, so a change there must not leave them broken."""

import pytest

from emu import clock
from tools.benchmarks import probes, small_suite
from tools.benchmarks.processes import in_new_process


def test_the_probe_of_compilation_sees_a_kernel_compiled():
    assert in_new_process(probes.own_compilation, "vector add") > 0


@pytest.mark.slow
def test_the_small_suite_runs_on_every_side():
    count, totals = small_suite.totals_of(small_suite.measure(None, "gfx942", count=3, seed=0, cpu_time=False))
    assert count == 3 and len(totals) == 5
    assert totals[small_suite.COLD][clock.COMPILER] > 0 == totals[small_suite.INTERPRETER][clock.COMPILER]
