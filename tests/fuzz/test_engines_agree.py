import pytest

from tests.support.marks import slow
from tests.support.release import RELEASE
from tools.fuzz.compare import compare_engines


@pytest.mark.skipif(RELEASE < (3, 9), reason="earlier releases miscompile some of these")
@pytest.mark.parametrize("seed", [*range(12), *map(slow, range(12, 36))])
def test_random_kernel(seed, tmp_path):
    outcome = compare_engines(seed, tmp_path)
    assert outcome.agrees, outcome.details
