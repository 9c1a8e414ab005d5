"""The benchmarks reach into the emulator, so a change there must not leave them broken."""

from tools.benchmarks import probes
from tools.benchmarks.processes import in_new_process


def test_the_probe_of_compilation_sees_a_kernel_compiled():
    assert in_new_process(probes.own_compilation, "vector add") > 0
