"""Cases of `pytest.mark.parametrize` that carry a mark. Where it is stacked, a case has the marks of all its parts."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def each_release(*values):
    return pytest.param(*values, marks=pytest.mark.each_release)
