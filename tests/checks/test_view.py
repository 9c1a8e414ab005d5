"""Accesses that stay in a storage, but leave the elements of the arguments."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given
from hypothesis import strategies as st

from emu.checks.races.coverage import coverage_of, covered_bytes, outline_of
from emu.runtime.launch.arrays import array_argument
from tests.support.findings import summary


@triton.jit
def copy(source, destination, start, stride, count):
    i = tl.arange(0, 16)
    values = tl.load(source + start + i * stride)  # read
    tl.store(destination + i, values, i < count)  # write


def rows():
    return np.arange(96, dtype=np.int16).reshape(3, 32)


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(
    ("view", "start", "stride", "place"),
    [
        (np.s_[1], 16, 1, None),
        (np.s_[1], 17, 1, "offset 32 is behind source"),
        (np.s_[1], -1, 1, "offset -1 is before source"),
        (np.s_[1, ::2], 0, 2, None),
        (np.s_[1, ::2], 0, 1, "offset 1 is between the elements of source"),
        (np.s_[:, :20], 36, 1, None),
        (np.s_[:, :20], 37, 1, "offset 52 is between the elements of source"),
        (np.s_[1, ::-1], 0, -1, None),
    ],
)
def test_a_read_must_stay_in_its_view(findings, target, view, start, stride, place):
    # A negative offset needs a global load, which a storage of 2 GiB or more gets.
    source = np.zeros((3, 32), np.int16) if min(start, stride) >= 0 else np.zeros(1 << 30, np.int16)[:96].reshape(3, 32)
    found = findings(lambda: copy[(1,)](source[view], rows()[0], start, stride, 16), target, check="view")
    assert [finding.place.partition(",")[0] for finding in found] == ([place] if place else [])


def test_a_stray_read_that_goes_nowhere_is_no_finding(findings):
    assert not findings(lambda: copy[(1,)](rows()[1], rows()[0], 20, 1, 12))


def test_a_stray_write_is_found_in_a_tensor(findings):
    def run(count):
        copy[(1,)](torch.ones(16).cuda(), torch.zeros(4, 12).cuda()[2], 0, 1, count)

    assert (summary(findings(lambda: run(13))), findings(lambda: run(12))) == ({("view", "write")}, ())


def test_what_another_argument_covers_is_fine(findings):
    both = rows()
    assert not findings(lambda: copy[(1,)](both[0], both[1], 48, 1, 16))


steps = st.builds(slice, st.none() | st.integers(0, 2), st.none() | st.integers(-2, -1), st.sampled_from([1, 2, 3]))


@given(st.tuples(steps, steps, steps), st.permutations(range(3)), st.booleans())
def test_coverage_is_that_of_numpy_s_indexing(slices, order, is_flipped):
    storage = np.zeros((5, 6, 7), np.int16)
    view = storage[slices].transpose(order)[:: -1 if is_flipped else 1]
    view[...] = -1
    tensor = array_argument("x", view)
    coverage = coverage_of([outline_of(tensor)])
    covered = [covered_bytes(coverage, tensor.allocation.start + byte) > 0 for byte in range(storage.nbytes)]
    assert covered == (storage.view(np.uint8).ravel() != 0).tolist()
