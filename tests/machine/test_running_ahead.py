"""A kernel with atomics uses several threads, and gives what it gives on one: even where its programs race."""

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.machine import ahead, run

PROGRAMS, BLOCK = 150, 256
VALUES = (np.random.default_rng(0).standard_normal((PROGRAMS, BLOCK)) * 10.0 ** (np.arange(BLOCK) % 7)).astype("f4")


@triton.jit
def work(values, out, other, lock, WAY: tl.constexpr, BLOCK: tl.constexpr):
    me, index = tl.program_id(0), tl.arange(0, BLOCK)
    value = tl.load(values + me * BLOCK + index)
    if WAY == "adds":
        tl.atomic_add(out + index, value)
    elif WAY == "adds often":
        for step in range(600):
            tl.atomic_add(out + (index + step) % 7, value)
    elif WAY == "reads its own sum":
        tl.atomic_add(out + index, value)
        tl.debug_barrier()
        tl.store(other + me * BLOCK + index, tl.load(out + index))
    elif WAY == "uses the old value":
        tl.store(other + me * BLOCK + index, tl.atomic_add(out + index, value))
    elif WAY == "overwrites":
        tl.atomic_add(out + index, value)
        tl.store(other + index, value)
    elif WAY == "reads what one program writes":
        tl.atomic_add(out + index, value + tl.load(other + index))
        if me == 70:
            tl.store(other + index, value)
    elif WAY == "locks":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + index, tl.load(out + index) + value)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)
    elif WAY == "waits for a later one":
        if me == 40:
            while tl.atomic_add(lock, 0) == 0:
                pass
        tl.atomic_add(out + index, value)
        if me == 90:
            tl.atomic_add(lock, 1)
    elif WAY == "faults":
        tl.atomic_add(out + index + (me == 99) * BLOCK, value)


@pytest.fixture
def adopted(monkeypatch):
    """Why each batch that counted had stopped."""
    reasons, adopt = [], ahead.RunningAhead._adopt

    def noting(self, batch, reason, state):
        reasons.append(reason)
        return adopt(self, batch, reason, state)

    def start(self):
        # However the host schedules its threads, these run ahead.
        while batch := self._next_batch():
            list(self._run(batch))
        begin(self)

    begin = ahead.RunningAhead.start
    monkeypatch.setattr(ahead.RunningAhead, "start", start)
    monkeypatch.setattr(ahead.RunningAhead, "_adopt", noting)
    monkeypatch.setattr(ahead, "_BATCHES_PER_THREAD", 40)
    monkeypatch.setattr(run, "FUEL_OF_A_BATCH", 1 << 10)
    return reasons


def launch(way, target="gfx942", **options):
    out, other, fault = np.zeros(BLOCK, "f4"), np.zeros(PROGRAMS * BLOCK, "f4"), None
    with emu.device(target, **options) as gpu:
        try:
            work[(PROGRAMS,)](VALUES, out, other, np.zeros(1, "i4"), way, BLOCK)
        except emu.KernelFault as error:
            fault = str(error)
    return out.tobytes(), other.tobytes(), fault or gpu.launches[-1].counts


@pytest.mark.parametrize("way", ["adds", "locks"])
@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_sums_are_made_in_the_order_of_the_programs(way, target, adopted):
    launch(way, target, threads=1)
    assert launch(way, target, threads=3)[0] == np.cumsum(VALUES, 0, "f4")[-1].tobytes()
    assert len(adopted) > 5 and set(adopted) == {run.Reason.DRAINED if way == "adds" else run.Reason.DECLINED}


@pytest.mark.parametrize("seed", [0, 5])
@pytest.mark.parametrize(
    "way",
    [
        *("adds", "adds often", "reads its own sum", "uses the old value", "overwrites"),
        *("reads what one program writes", "waits for a later one", "faults"),
    ],
)
def test_threads_change_nothing(way, seed, adopted):
    alone = launch(way, seed=seed, threads=1)
    assert not adopted and isinstance(alone[2], str) == (way == "faults")
    assert [launch(way, seed=seed, threads=threads) for threads in (2, 4)] == [alone] * 2
    assert adopted or way == "reads what one program writes"


def test_a_list_of_writes_grows_up_to_a_limit(adopted, monkeypatch):
    alone = launch("adds often", threads=1)
    monkeypatch.setattr(ahead, "_SHORTEST_LIST", 1 << 13)
    for longest, reason in ((1 << 26, run.Reason.DRAINED), (1 << 15, run.Reason.DECLINED)):
        monkeypatch.setattr(ahead, "_LONGEST_LIST", longest)
        adopted.clear()
        assert launch("adds often", threads=2) == alone and set(adopted) == {reason}
