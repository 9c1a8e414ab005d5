import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from emu.fp_formats import FORMATS, decode, strategies
from tests.support.marks import slow

FEW = settings(max_examples=20)
SOURCES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]


def smallest(strategy, condition):
    return find(strategy, condition, settings=settings(max_examples=500, database=None))


def e4m3(value):
    return float(np.float32(value).astype(ml_dtypes.float8_e4m3fn))


@pytest.mark.parametrize("dtype", SOURCES)
@pytest.mark.parametrize(
    "name", [name if name.startswith(("e4m3", "e2m1", "bf16")) else slow(name) for name in FORMATS]
)
@FEW
@given(data=st.data())
def test_values_are_exact_in_their_type_and_obey_the_limits(name, dtype, data):
    anything = data.draw(strategies.values(name, dtype))
    assert math.isnan(anything) or float(np.array(anything).astype(dtype)) == anything
    assert FORMATS[name].has_nan or not math.isnan(anything)
    limits = dict.fromkeys(["allow_nan", "allow_infinity", "allow_overflow"], False)
    array = data.draw(strategies.arrays(name, (2, 3), dtype, **limits))
    assert (array.shape, array.dtype) == ((2, 3), dtype)
    assert (np.abs(array.astype(np.float64)) <= FORMATS[name].max).all()


@pytest.mark.parametrize("name", FORMATS)
@FEW
@given(data=st.data())
def test_finite_codes(name, data):
    assert np.isfinite(decode(data.draw(strategies.codes(name, allow_nan=False, allow_infinity=False)), name))


@pytest.mark.parametrize("dtype", SOURCES)
@pytest.mark.parametrize("name", ["e5m2", "e2m1"])
@FEW
@given(data=st.data())
def test_mx_blocks_are_finite(name, dtype, data):
    blocks = data.draw(strategies.mx_blocks(name, 2, dtype))
    assert (blocks.shape, blocks.dtype) == ((2, 32), dtype)
    assert np.isfinite(blocks.astype(np.float64)).all()


def test_a_tie_shrinks_to_the_one_after_one():
    assert (
        smallest(strategies.values("e4m3fn"), lambda x: e4m3(x) != e4m3(x * (1 + 2**-20)) and 0 < abs(x) < 448)
        == 1.0625
    )


@pytest.mark.parametrize(
    "condition",
    [
        lambda x: x == 464,  # the tie at overflow
        lambda x: 464 < x < 464.001,
        lambda x: abs(x) == 2.0**-10,  # the tie with zero
        lambda x: x == 0 and math.copysign(1, x) < 0,
        math.isinf,
        math.isnan,
    ],
)
def test_edges_are_reached(condition):
    assert condition(smallest(strategies.values("e4m3fn"), condition))


def test_arrays_shrink_to_one_element():
    assert smallest(strategies.arrays("e4m3fn"), lambda array: (array < 0).any()).tolist() == [-1.0625]
