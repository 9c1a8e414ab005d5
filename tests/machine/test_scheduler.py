import _thread
import signal
import threading

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from tests.support.release import RELEASE


@triton.jit
def add_under_lock(lock, total):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    index = tl.arange(0, 256)
    tl.store(total + index, tl.load(total + index) + tl.program_id(0))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def wait_for_next(flags, POLL: tl.constexpr):
    me = tl.program_id(0)
    seen = 0
    while (seen == 0) & (me + 1 < tl.num_programs(0)):
        seen = tl.load(flags + me + 1, volatile=True) if POLL == "volatile" else tl.atomic_add(flags + me + 1, 0)
    tl.atomic_xchg(flags + me, seen + 1)


@triton.jit
def meet(arrived, seen):
    tl.atomic_add(arrived, 1)
    while tl.atomic_add(arrived, 0) < tl.num_programs(0):
        pass
    tl.store(seen + tl.program_id(0), tl.load(arrived, volatile=True))


@triton.jit
def take_ticket(counter, tickets):
    tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1))


@triton.jit
def write_ids(out):
    place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
    tl.store(out + place, tl.program_id(0) + 1000 * tl.program_id(1) + 1000_000 * tl.program_id(2))


@triton.jit
def spin(flag):
    while tl.load(flag, volatile=True) == 0:  # endless
        pass


@triton.jit
def count_forever(out, step):
    total = 1
    while total != 0:  # endless
        total = total * 3 + step
    tl.store(out, total)


def zeros(length):
    return np.zeros(length, np.int32)


@pytest.mark.parametrize("seed", [0, 1])
def test_spin_lock(seed, executor):
    total = zeros(256)
    with emu.device(seed=seed):
        add_under_lock[(9,)](zeros(1), total)
    assert (total == 36).all()


HOISTS_VOLATILE = pytest.mark.skipif(RELEASE < (3, 9), reason="this release hoists the load out of its loop")


@pytest.mark.parametrize("poll", [pytest.param("volatile", marks=HOISTS_VOLATILE), "atomic"])
@pytest.mark.parametrize("seed", [0, 5])
def test_programs_may_wait_for_later_ones(seed, poll):
    flags = zeros(100)
    with emu.device(seed=seed):
        wait_for_next[(100,)](flags, poll)
    assert list(flags) == list(range(100, 0, -1))


def test_grid_barrier_across_every_compute_unit(gpu):
    seen = zeros(304)
    meet[(304,)](zeros(1), seen, launch_cooperative_grid=True)
    assert (seen == 304).all()
    with pytest.raises(emu.UsageError, match="too many blocks in cooperative launch"):
        meet[(5000,)](zeros(1), zeros(5000), launch_cooperative_grid=True)


def test_order_depends_on_the_seed_and_not_on_threads():
    def order(**options):
        tickets = zeros(5000)
        with emu.device(**options):
            take_ticket[(5000,)](zeros(1), tickets)
        return tickets.tolist()

    assert order(seed=0, threads=4) == sorted(order(seed=1)) == list(range(5000))
    assert order(seed=1, threads=1) == order(seed=1, threads=4) != order(seed=2)


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"threads": 3, "seed": 7}])
def test_every_program_of_a_3d_grid_runs_once(options):
    out = np.full((7, 31, 101), -1, np.int32)
    with emu.device(**options) as gpu:
        write_ids[(101, 31, 7)](out)
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, x + 1000 * y + 1000_000 * z)
    assert gpu.launches[-1].counts["s_endpgm"] == 4 * out.size


@pytest.mark.parametrize("launch", [lambda: spin[(50,)](zeros(1)), lambda: count_forever[(50,)](zeros(1), 2)])
def test_endless_loop_ends_at_the_budget(launch):
    with emu.device(budget=100_000):
        with pytest.raises(emu.KernelFault, match=r"(?s)budget of 100,000.*test_scheduler\.py:\d+"):
            launch()
        out = zeros(3)
        write_ids[(3,)](out)
    assert list(out) == [0, 1, 2]


def test_budget_is_for_each_program():
    with emu.device(budget=1000) as gpu:
        write_ids[(1000,)](zeros(1000))
    assert gpu.launches[-1].instructions > 10_000


@pytest.fixture
def interruptible():
    """A process that was started in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("threads", [1, 3])
def test_interrupt_stops_every_thread(threads):
    with emu.device(threads=threads, budget=2**62):
        count_forever.warmup(zeros(1), 2, grid=(1,))
        threading.Timer(1, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            count_forever[(8,)](zeros(1), 2)
        assert not [thread for thread in threading.enumerate() if thread.name == "emu"]
        out = zeros(3)
        write_ids[(3,)](out)
    assert list(out) == [0, 1, 2]


def test_launches_from_several_threads_keep_atomics_atomic(gpu):
    counter = zeros(1)
    take_ticket[(0,)](counter, zeros(1))
    workers = [threading.Thread(target=take_ticket[(3000,)], args=(counter, zeros(3000))) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert counter[0] == 12_000


@triton.jit
def count_in_place(counter, out):
    before = tl.load(counter)
    tl.store(counter, before + 1)
    tl.store(out + tl.arange(0, 256), before)


def test_waves_stay_in_step_across_a_load(gpu):
    # Every wave loads the counter and the first stores it, which works on a GPU although nothing orders them.
    counter, out = zeros(1), zeros(256)
    count_in_place[(1,)](counter, out)
    assert (counter[0], out.any()) == (1, False)
