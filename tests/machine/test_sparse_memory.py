import numpy as np
import pytest

from emu.machine.memory import sparse


@pytest.fixture(autouse=True)
def all_are_huge(monkeypatch):
    monkeypatch.setattr(sparse, "HUGE_BYTES", 0)


@pytest.mark.parametrize("offset", [0, 5, 4095])
def test_writes_are_seen_and_taken_back_wherever_they_fall(offset):
    array = sparse.sparse_zeros((1 << 20,), np.uint8)[offset:-3]
    array[[0, 70000]] = 1
    before = sparse.copy_of(array)
    for position in (0, 4096 - offset, 300000, len(array) - 1):
        array[position] += 2
        assert not sparse.are_equal(array, before) and not sparse.are_equal(before, array)
        sparse.assign(array, before)
        assert sparse.are_equal(array, before)
    assert np.flatnonzero(array).tolist() == [0, 70000] and array.sum() == 2


@pytest.mark.parametrize("mode", ["r", "c"])
def test_pages_of_a_file_count_before_they_are_read(mode, tmp_path):
    (path := tmp_path / "sevens").write_bytes(bytes([7]) * (1 << 20))
    assert (sparse.copy_of(np.memmap(path, mode=mode)) == 7).all()


def test_a_poisoned_array_is_copied_and_taken_back_like_any_other():
    array = sparse.sparse_poison((1 << 26) + 12)
    array[5] = 1
    before = sparse.copy_of(array)
    array[-2] = 2
    assert not sparse.are_equal(array, before) and len(sparse.spans_in_use(array)) == 2
    sparse.assign(array, before)
    assert np.flatnonzero(array.view(np.uint32) != 0x7FF57FF5).tolist() == [1] and (array == before).all()
