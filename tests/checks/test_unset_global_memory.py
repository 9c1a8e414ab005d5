"""What `torch.empty` holds, and the `init` check of it."""

import pytest
import torch
import triton
import triton.language as tl

import emu
from tests.support.findings import summary

POISON = 0x7FF57FF5


@triton.jit
def write(x, count):
    i = tl.arange(0, 64)
    tl.store(x + i, tl.zeros([64], x.dtype.element_ty), i < count)


@triton.jit
def total(x, out, count):
    i = tl.arange(0, 64)
    values = tl.load(x + i)  # read
    tl.store(out, tl.sum(tl.where(i < count, values.to(tl.float32), 0)))  # use


def empty(dtype=torch.float32):
    return torch.empty(64, dtype=dtype, device="cuda")


def add_up(x, count=64):
    total[(1,)](x, torch.empty(1, device="cuda"), count, num_warps=1)


MAKERS = {
    "empty": lambda: torch.empty(6, dtype=torch.int32, device="cuda"),
    "empty_like": lambda: torch.empty_like(torch.ones(6, dtype=torch.int32).cuda()),
    "new_empty": lambda: torch.ones(1, dtype=torch.int32).cuda().new_empty(6),
    "empty_strided": lambda: torch.empty_strided((3,), (2,), dtype=torch.int32, device="cuda"),
    "resize_": lambda: torch.ones(2, dtype=torch.int32).cuda().resize_(8)[2:],
    "bytes": lambda: torch.empty(27, dtype=torch.uint8, device="cuda")[:24].view(torch.int32),
    "mapped": lambda: torch.empty(40 << 20, dtype=torch.int32, device="cuda")[:: 1 << 20],
    "mapped and grown": lambda: torch.empty(1 << 24, dtype=torch.int32, device="cuda").resize_((1 << 24) + 4)[-8:],
}


@pytest.mark.parametrize(("fresh", "word"), [("poison", POISON), ("zeros", 0)])
@pytest.mark.parametrize("maker", MAKERS)
def test_new_memory_holds_the_chosen_fill(maker, fresh, word):
    with emu.device("gfx942", fresh=fresh):
        assert set(MAKERS[maker]().tolist()) == {word}


def test_an_unknown_fill_is_refused():
    with pytest.raises(emu.UsageError, match="poison, zeros"):
        emu.device("gfx942", fresh="ones")


@pytest.mark.parametrize("fresh", ["poison", "zeros"])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float16])
@pytest.mark.parametrize("writer", [lambda x: write[(1,)](x, 41), lambda x: x[:41].zero_()], ids=["kernel", "operator"])
def test_only_bytes_that_nothing_wrote_are_unset(findings, writer, dtype, fresh):
    def run(count):
        x = empty(dtype)
        writer(x)
        add_up(x, count)

    assert not findings(lambda: run(41), fresh=fresh)
    (finding,) = findings(lambda: run(42), fresh=fresh)
    assert (finding.check, finding.place) == ("init", "element 41 of x")


WRITERS = {
    "copy": lambda x: x.copy_(torch.ones(64)),
    "out": lambda x: torch.add(torch.ones(64).cuda(), 1, out=x),
    "strides": lambda x: (x[::2].fill_(1), x[1::2].normal_()),
    "indices": lambda x: x.index_fill_(0, torch.arange(64).cuda(), 2),
    "poison itself": lambda x: x.view(torch.int32).fill_(POISON),
    "storage": lambda x: x.untyped_storage().fill_(3),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_any_way_of_writing_counts(findings, writer):
    assert not findings(lambda: (x := empty(), WRITERS[writer](x), add_up(x)))


def test_an_indexed_write_leaves_the_rest_unset(findings):
    def run():
        x = empty()
        x[torch.arange(63).cuda()] = 1.0
        add_up(x)

    (finding,) = findings(run)
    assert (summary([finding]), finding.place) == ({("init", "read", "use")}, "element 63 of x")


def test_a_launch_without_the_check_counts_as_writing(findings):
    def run():
        x = empty()
        with emu.device("gfx942"):
            write[(1,)](x, 64)
        add_up(x)

    assert not findings(run, fresh="zeros")


@triton.jit
def update(x, HOW: tl.constexpr):
    if HOW == "add":
        tl.atomic_add(x + tl.arange(0, 64), 1)  # add
    else:
        tl.atomic_xchg(x + tl.arange(0, 64), 1)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_an_atomic_needs_a_starting_value_unless_it_replaces_it(findings, target):
    for dtype in (torch.int32, torch.float16):
        found = findings(lambda: update[(1,)](empty(dtype), "add", num_warps=1), target)  # noqa: B023
        assert {lines[:2] for lines in summary(found)} == {("init", "add")}
    assert not findings(lambda: update[(1,)](empty(torch.int32), "exchange", num_warps=1), target)


@triton.jit
def by_descriptor(x, out, count):
    tile = tl.make_tensor_descriptor(x, [4, 16], [16, 1], [4, 16]).load([0, 0])  # read
    tl.store(out, tl.sum(tl.where(tl.arange(0, 4)[:, None] < count, tile, 0)))  # use


def test_a_transfer_may_bring_unset_data_that_goes_nowhere(findings):
    def run(rows):
        x = empty()
        x[:48] = 1
        by_descriptor[(1,)](x, empty(), rows, num_warps=1)

    assert not findings(lambda: run(3), "gfx1250")
    assert summary(findings(lambda: run(4), "gfx1250")) == {("init", "read", "use")}
