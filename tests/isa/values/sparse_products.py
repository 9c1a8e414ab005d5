"""Sparse products of integers, against NumPy. tests/isa/test_sparse_matrix.py has the floats and the modifiers."""

import numpy as np

from tests.isa.test_sparse_matrix import Problem
from tests.support.value_tests import value_test


@value_test(r"v_(smfmac|swmmac)_i32_\w+")
def sparse_integer_product(wave, name):
    problem = Problem(wave.target.name, name, lambda rng, shape: rng.integers(-128, 128, shape))
    np.testing.assert_array_equal(problem.run_on(wave), problem.product())
