"""Expected counts are worked out from the manuals' banks and the published lane groups."""

import numpy as np
import pytest

from emu.layouts.amd.banks import count_passes, grouping
from emu.targets import TARGETS


def passes(target, verb, size, address):
    lanes = np.arange(TARGETS[target].wave_size)
    return count_passes(TARGETS[target], verb, size, lanes, address(lanes))[:3]


@pytest.mark.parametrize(
    ("target", "size", "stride", "expected"),
    [
        ("gfx942", 4, 4, (2, 0, 1)),
        ("gfx942", 4, 0, (2, 0, 1)),  # one word goes to all
        ("gfx942", 1, 1, (2, 0, 1)),
        ("gfx942", 4, 8, (4, 2, 2)),
        ("gfx942", 4, 128, (64, 62, 32)),
        ("gfx942", 4, 132, (2, 0, 1)),
        ("gfx942", 8, 8, (4, 0, 1)),
        ("gfx942", 8, 64, (32, 28, 8)),
        ("gfx942", 16, 16, (8, 0, 1)),
        ("gfx950", 4, 4, (1, 0, 1)),
        ("gfx950", 4, 128, (32, 31, 32)),
        ("gfx950", 4, 256, (64, 63, 64)),
        ("gfx950", 16, 16, (4, 0, 1)),
        ("gfx1100", 4, 128, (32, 31, 32)),
        ("gfx1201", 16, 128, (32, 28, 8)),
        ("gfx1250", 4, 8, (1, 0, 1)),
    ],
)
def test_strided_reads(target, size, stride, expected):
    assert passes(target, "read", size, lambda lanes: stride * lanes) == expected


@pytest.mark.parametrize(
    ("target", "verb", "with_lane_0"),
    [
        ("gfx942", "read", [0, 1, 2, 3, 20, 21, 22, 23]),
        ("gfx942", "write", range(8)),
        ("gfx950", "read", [0, 1, 2, 3, 12, 13, 14, 15, *range(20, 28)]),
        ("gfx1100", "read", [0, 1, 2, 3, 20, 21, 22, 23]),
        ("gfx1201", "read", range(8)),
    ],
)
def test_which_lanes_can_conflict_in_a_wide_access(target, verb, with_lane_0):
    found = TARGETS[target]
    pairs = (np.array([0, lane]) for lane in range(1, found.wave_size))
    conflicting = [int(pair[1]) for pair in pairs if count_passes(found, verb, 16, pair, 256 * pair).conflicts]
    assert [0, *conflicting] == list(with_lane_0) and grouping(found, verb, 16).is_documented


def test_atomics_on_one_word_take_turns():
    assert passes("gfx942", "update", 4, lambda lanes: 0 * lanes) == (64, 62, 32)


@pytest.mark.parametrize(
    "access", ["gfx90a read 4", "gfx1151 read 4", "gfx1250 read 16", "gfx950 write 16", "gfx942 read 2"]
)
def test_what_no_source_documents_is_assumed(access):
    target, verb, size = access.split()
    assert not grouping(TARGETS[target], verb, int(size)).is_documented
