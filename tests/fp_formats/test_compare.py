import ml_dtypes
import numpy as np
import pytest
import torch

import emu
from emu.fp_formats import assert_close, ulp_distance


def test_distance_counts_steps():
    actual = np.array([1, 0.5, 0, -0.5, 6], ml_dtypes.float4_e2m1fn)
    assert ulp_distance(actual, [2, -0.5, -0.0, -0.6, -6]).tolist() == [2, 2, 0, 0, 14]
    assert ulp_distance(np.float32(1), np.nextafter(np.float32(1), np.float32(0))) == 1
    assert ulp_distance([1.0], [1 + 2**-9], "tf32").tolist() == [2]


def test_specials_are_equal_or_infinitely_far():
    actual = np.float16([np.nan, np.nan, np.inf, np.inf, np.inf])
    assert ulp_distance(actual, [-np.nan, 1, np.inf, -np.inf, 65504]).tolist() == [0, np.inf, 0, np.inf, np.inf]


def test_failure_shows_the_worst_with_their_bits():
    actual = torch.tensor([[1.0, 1.125], [1.5, 1.0]]).to(torch.float8_e4m3fn)
    with pytest.raises(AssertionError) as caught:
        assert_close(actual, np.ones((2, 2)))
    assert str(caught.value).splitlines() == [
        "2 of 4 e4m3fn values differ by more than 0 ULP. The worst:",
        "  at [1, 0]: got 1.5 (0x3c = 0 0111 100), expected 1.0 (0x38 = 0 0111 000), 4 ULP apart",
        "  at [0, 1]: got 1.125 (0x39 = 0 0111 001), expected 1.0 (0x38 = 0 0111 000), 1 ULP apart",
    ]


@pytest.mark.parametrize(("enough", "too_little"), [({"ulps": 4}, {"ulps": 3}), ({"atol": 0.5}, {"atol": 0.4})])
def test_tolerances(enough, too_little):
    assert_close(np.uint8([0x3C]), [1.0], "e4m3fn", **enough)
    with pytest.raises(AssertionError):
        assert_close(np.uint8([0x3C]), [1.0], "e4m3fn", **too_little)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ((np.uint8([1]), np.uint8([1])), "name the format"),
        ((np.float16([1, 2]), np.float16([1])), "shapes differ"),
        (([1.01], [1.0], "e4m3fn"), "1.01, which is not a value of e4m3fn"),
        ((np.float32([1.0001]), [1.0], "tf32"), "not a value of tf32"),
    ],
)
def test_bad_input_is_named(arguments, named):
    with pytest.raises(emu.UsageError, match=named):
        assert_close(*arguments)
