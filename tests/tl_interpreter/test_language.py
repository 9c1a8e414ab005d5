"""Python inside a kernel means the same on both engines. Expected values are worked out by hand."""

from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import emu

pytestmark = pytest.mark.each_release

LIMIT = tl.constexpr(3)


@pytest.fixture(autouse=True, params=["isa", "tl"])
def gpu(request):
    with emu.device("gfx942", engine=request.param) as device:
        yield device
    assert all(launch.engine == request.param for launch in device.launches)


def run(kernel, count, *arguments, dtype=np.int64, **options):
    out = np.zeros(count, dtype)
    kernel[(1,)](out, *arguments, **options)
    return out.tolist()


@triton.jit
def scalars(out, low, wide):
    assigned = -7
    DECLARED: tl.constexpr = -7
    tl.store(out, assigned // 2)
    tl.store(out + 1, DECLARED // 2)
    for index in range(low, low + 1):
        tl.store(out + 2, index % 4)
        tl.store(out + 3, index * 0x20000000)
    for index in range(wide, wide - 1, -1):
        tl.store(out + 4, index * 4)
    for index in tl.static_range(-7, -6):
        tl.store(out + 5, index % 4)
    tl.store(out + 6, low.to(tl.uint32) >> 30)
    tl.store(out + 7, LIMIT - low.to(tl.int8) * 20)


def test_scalars_and_loop_indices_have_their_compiled_types():
    assert run(scalars, 8, -7, 2**40) == [-3, -4, -3, 0x20000000, 2**42, 1, 3, -113]


class Pair(NamedTuple):
    scale: int
    offsets: tuple


@triton.jit
def affine(x, pair, NEGATE: tl.constexpr = False):
    if NEGATE:
        return -x, 0
    return x * pair.scale, pair.offsets[1]


@triton.jit
def structures(out, pair, n, FUNCTION: tl.constexpr):
    product, offset = FUNCTION(n, pair)
    max = max(n, 2)  # noqa: F823
    tl.store(out, product + offset + max)
    tl.store(out + 1, affine(n, pair, NEGATE=True)[0])
    tl.store(out + 2, 10 if n > 4 and not n > 5 else 20)
    tl.store(out + 3, (tl.arange(0, 4)[:, None] * tl.arange(0, 2)[None, :]).T.sum(1).max(0))


def test_tuples_helpers_and_methods():
    assert run(structures, 4, Pair(3, (7, 9)), 5, affine) == [29, -5, 10, 6]


@triton.jit
def fuse_bfloats(out, a, b):
    x, y = tl.load(a + tl.arange(0, 256)), tl.load(b + tl.arange(0, 256))
    tl.store(out + tl.arange(0, 256), tl.where(x < y, x * y, x + y) - 0.3)


def test_bfloat16_rounds_after_each_operation():
    a, b = np.random.default_rng(0).standard_normal((2, 256)).astype(ml_dtypes.bfloat16)
    expected = np.where(a < b, a * b, a + b) - ml_dtypes.bfloat16(0.3)
    assert run(fuse_bfloats, 256, a, b, dtype=a.dtype, enable_fp_fusion=False) == expected.tolist()


@triton.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b):
        return a
    return b


@triton.jit
def compose(scale, offset, next_scale, next_offset):
    return scale * next_scale, offset * next_scale + next_offset


@triton.jit
def reductions(out, x):
    i = tl.arange(0, 8)
    values = tl.load(x + i)
    clean = tl.where(values == values, values, 0)
    tl.store(out, tl.max(values))
    tl.store(out + 1, tl.sum(values))
    tl.store(out + 2, tl.reduce(clean, 0, larger_magnitude))
    tl.store(out + 3, tl.argmin(tl.abs(clean), 0))
    tl.store(out + 4 + i, tl.associative_scan((tl.full([8], 2.0, tl.float32), clean), 0, compose)[1])
    tl.store(out + 12 + i, tl.cumsum(clean, 0, reverse=True))


def test_reductions_and_scans_with_nan_and_branches():
    result = run(reductions, 20, np.float32([1, np.nan, -9, 4, 0, 2, 1, 1]), dtype=np.float32)
    np.testing.assert_array_equal(
        result, [4, np.nan, -9, 1, 1, 2, -5, -6, -12, -22, -43, -85, 0, -1, -1, 8, 4, 4, 2, 1]
    )


@triton.jit
def collide(out, totals, largest):
    i = tl.arange(0, 64)
    tl.atomic_add(totals + i % 3, tl.full([64], 1, tl.bfloat16))
    tl.atomic_max(largest + i % 2, -1.0 - i)
    tl.store(out, tl.atomic_cas(out + 1, tl.full([], 0, tl.int64), tl.full([], 5, tl.int64)))


def test_atomics_on_one_address_all_count():
    totals, largest = np.zeros(4, ml_dtypes.bfloat16), np.full(2, -np.inf, np.float32)
    assert run(collide, 2, totals, largest) == [0, 5]
    assert (totals.tolist(), largest.tolist()) == ([22, 21, 21, 0], [-1, -2])


@triton.jit
def add_tiles(source, destination):
    destination.atomic_add([2, 0], source.load([-1, 4]))


def test_descriptors_pad_clip_and_reduce():
    source, out = torch.arange(24.0, device="cuda").reshape(3, 8), torch.ones(4, 8, device="cuda")
    add_tiles[(2,)](TensorDescriptor.from_tensor(source, [4, 8]), TensorDescriptor.from_tensor(out, [4, 8]))
    assert out.tolist() == [[1] * 8] * 3 + [[9, 11, 13, 15, 1, 1, 1, 1]]


@triton.jit
def meet_twice(out, arrived):
    for round in range(1, 3):
        tl.atomic_add(arrived, 1)
        while tl.atomic_add(arrived, 0) < round * tl.num_programs(0):
            pass
    tl.store(out + tl.program_id(0), tl.program_id(0) + 1)


def test_programs_can_wait_for_later_ones():
    out = np.zeros(5, np.int32)
    meet_twice[(5,)](out, np.zeros(1, np.int32), num_warps=1)
    assert out.tolist() == [1, 2, 3, 4, 5]


@triton.jit
def peek(x, distance):
    return tl.load(x + distance + tl.arange(0, 4))  # overrun


@triton.jit
def overrun(out, x):
    tl.store(out + tl.arange(0, 4), peek(x, 5 * tl.program_id(0)))


def test_a_fault_names_its_lines_and_argument():
    with pytest.raises(emu.KernelFault) as caught:
        overrun[(2,)](np.zeros(4, np.int32), np.zeros(8, np.int32))
    for part in ("load of 4 bytes out of bounds", "# overrun", "called from", "program id (1, 0, 0)", "element 8 of 8"):
        assert part in str(caught.value)


@triton.jit
def complain(out):
    tl.device_print("seen", tl.load(out + tl.arange(0, 2)) - 1)
    tl.device_assert(tl.load(out) == 1, "not one")


def test_device_print_and_assert(capsys):
    run(complain, 2, dtype=np.int32)
    assert {"pid (0, 0, 0) idx (0) seen: -1", "pid (0, 0, 0) idx (1) seen: -1"} == set(
        capsys.readouterr().out.splitlines()
    )
    with pytest.raises(emu.KernelFault, match="not one"):
        run(complain, 2, dtype=np.int32, debug=True)


@triton.autotune([triton.Config({"SIZE": size}) for size in (3, 256, 16)], key=[])
@triton.jit
def first_that_fits(out, x, SIZE: tl.constexpr):
    tl.static_assert(SIZE > 3)
    index = tl.arange(0, SIZE * SIZE // 2)
    # A gather goes through LDS as a whole.
    tl.store(out, SIZE + tl.sum(tl.gather(tl.load(x + index, index < 1), tl.arange(0, 4) * 7, 0)))


def test_autotuning_skips_what_the_device_cannot_hold():
    assert run(first_that_fits, 1, np.zeros(1, np.float32), dtype=np.float32) == [16]
