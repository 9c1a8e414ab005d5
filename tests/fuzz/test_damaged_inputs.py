import pytest

from tools.fuzz.inputs import READERS, outcome


@pytest.mark.parametrize("reader", READERS)
def test_damage_is_accepted_or_refused_clearly(reader):
    assert {outcome(reader, seed) for seed in range(60)} == {"accepted", "refused"}
