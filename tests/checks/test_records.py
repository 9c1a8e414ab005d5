"""The records of the race checks are small, and keep what is put in them."""

import pytest

from emu.checks.races.records import dtype_of, single
from emu.checks.races.shadow import Atomic, Cell
from emu.checks.races.touches import StoredTouch, Touch, recall, remember


def test_what_is_kept_for_each_cell_stays_small():
    assert [dtype_of(record).itemsize for record in (Cell, StoredTouch, Atomic)] == [40, 24, 32]


GREATEST = Touch(time=2**47 - 1, group=2**32 - 1, wave=2047, instruction=2**24, lanes=-1, offset=15, is_transfer=True)


@pytest.mark.parametrize("field", Touch._fields)
def test_no_field_of_a_stored_touch_spills_into_another(field):
    touch = Touch(0, 0, 0, 0, 0, 0, False)._replace(**{field: getattr(GREATEST, field)})
    stored = single(StoredTouch)
    remember(stored, touch)
    assert recall(stored) == touch
