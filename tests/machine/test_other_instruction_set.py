"""The machine, the checks and the profile serve an instruction set of which they have never heard."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from emu import KernelFault, UnsupportedError
from emu.checks import CHECKS
from emu.checks.check import checks_named
from emu.machine.dispatch import Dispatch, Schedule, TensorArgument
from emu.machine.executable import Executable
from emu.machine.memory.address_space import DEVICE_ADDRESSES, Extent
from emu.machine.observers.observer import Hooks
from emu.machine.run import Run
from emu.profile.profile import Profile
from tests.support.toy_isa import ToyCode

THREADS = np.arange(64, dtype=np.uint32)
# Each thread leaves its number in shared memory, and takes that of the thread which `order` names.
EXCHANGE = "fetch r1, 0, r0; settle; poke r0, r0; {}; peek r2, r1; put r2, 1, r0; halt"


@pytest.fixture(params=["native", "stepper"])
def schedule(request):
    return Schedule(seed=0, threads=1, budget=10**9, stepper=request.param == "stepper")


def dispatch_of(text, *arrays, programs=1):
    tensors = []
    for position, array in enumerate(arrays):
        allocation = DEVICE_ADDRESSES.allocation(array, lambda owner: Extent(owner.ctypes.data, owner.nbytes))
        tensors.append(TensorArgument(f"arg{position}", allocation, allocation.start, array.nbytes, array.itemsize))
    return Dispatch(
        executable=Executable(ToyCode(text)),
        grid=(programs, 1, 1),
        wave_count=2,
        shared_bytes=256,
        arguments=[tensor.address.to_bytes(8, "little") for tensor in tensors],
        tensors=tensors,
    )


def findings_of(dispatch, schedule, *others):
    checks = checks_named(frozenset(CHECKS), schedule, Hooks())
    assert Run(dispatch, schedule, [*checks, *others]).finish().failure is None
    return [finding for check in checks for finding in check.findings]


def test_a_sound_kernel_gives_its_result_its_profile_and_no_finding(schedule):
    order, out, profile = THREADS[::-1].copy(), np.zeros(64, np.uint32), Profile()
    assert findings_of(dispatch_of(EXCHANGE.format("meet"), order, out), schedule, profile) == []
    assert out.tolist() == list(range(63, -1, -1))
    counts = {declaration.name: times for (_, declaration), times in profile.kernels[0].operations().items()}
    assert counts == dict.fromkeys(["fetch", "settle", "poke", "meet", "peek", "put", "halt"], 2)


def test_a_race_in_shared_memory_is_found(schedule):
    order, out = THREADS[::-1].copy(), np.zeros(64, np.uint32)
    findings = findings_of(dispatch_of(EXCHANGE.format("settle"), order, out), schedule)
    (race,) = [finding for finding in findings if finding.check == "race"]
    assert (race.message, race.lines) == ("a read and a write of shared memory race", ("toy.py:5", "toy.py:3"))
    assert {site.wave for site in race.sites} == {0, 1}
    assert race.sites[0].instruction == "peek r2, r1"


def test_a_race_between_programs_is_found(schedule):
    out = np.zeros(64, np.uint32)
    (race,) = findings_of(dispatch_of("id r1; put r1, 0, r0; halt", out, programs=2), schedule)
    assert (race.message, race.place) == ("writes of different values to global memory race", "element 0 of arg0")
    assert {site.program for site in race.sites} == {(0, 0, 0), (1, 0, 0)}


def test_a_missing_wait_and_an_unset_register_are_found(schedule):
    data = THREADS.copy()
    (early,) = findings_of(dispatch_of("fetch r1, 0, r0; put r1, 0, r0; halt", data), schedule)
    assert (early.check, early.lines, early.place) == ("wait", ("toy.py:2", "toy.py:1"), "register r1")
    (unset,) = findings_of(dispatch_of("put r9, 0, r0; halt", data), schedule)
    assert (unset.check, unset.lines) == ("init", ("toy.py:1",))


def test_an_instruction_may_have_any_number_of_operands(schedule):
    out = np.zeros(64, np.uint32)
    text = f"const r1, 1000; sum r2, {'r0, ' * 149}r1; put r2, 0, r0; halt"
    Run(dispatch_of(text, out), schedule).finish()
    assert out.tolist() == [149 * thread + 1000 for thread in range(64)]


def test_a_mode_changes_what_later_instructions_compute(schedule):
    out = np.zeros(64, np.uint32)
    Run(dispatch_of("sum r1, r0, r0; scale 3; sum r1, r1, r0; put r1, 0, r0; halt", out), schedule).finish()
    assert out.tolist() == [9 * thread for thread in range(64)]


def test_a_fault_is_reported_on_its_line(schedule):
    failure = Run(dispatch_of("const r1, 64; poke r0, r1; halt"), schedule).finish().failure
    assert isinstance(failure, KernelFault)
    assert "store of 4 bytes out of bounds in shared memory\n  at toy.py:2" in str(failure)


def test_an_access_that_is_not_declared_is_refused_and_not_hidden(schedule):
    out = np.zeros(64, np.uint32)
    failure = Run(dispatch_of("sneak r0, 0, r0; halt", out), schedule).finish().failure
    assert isinstance(failure, UnsupportedError)
    assert "sneak uses global memory, which its definition does not declare" in str(failure)
    assert not out.any()


def test_a_paused_launch_sees_what_another_writes_in_the_meantime(schedule):
    flags, out = np.zeros(64, np.uint32), np.zeros(64, np.uint32)
    waiter = Run(dispatch_of("fetch r1, 0, r0; settle; again 0, r1; put r1, 1, r0; halt", flags, out), schedule)
    assert all(waiter.advance() for _ in range(10))
    assert not out.any()
    Run(dispatch_of("const r1, 7; put r1, 0, r0; halt", flags), schedule).finish()
    assert waiter.finish().failure is None
    assert out.tolist() == [7] * 64


def test_an_interrupted_launch_is_never_taken_for_complete(schedule):
    def interrupt(started):
        raise KeyboardInterrupt

    run = Run(dispatch_of("halt"), schedule, [Hooks(on_progress=interrupt)])
    for resume in (run.advance, run.finish):
        with pytest.raises(KeyboardInterrupt):
            resume()


def test_none_of_amds_instruction_set_is_loaded():
    script = "import sys, emu.machine.run, emu.checks.races.check, tests.support.toy_isa; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True).split()
    assert "emu.machine.run" in modules
    assert [name for name in modules if "amdgcn" in name] == []
