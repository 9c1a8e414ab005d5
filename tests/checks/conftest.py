import pytest

import emu


@pytest.fixture
def findings():
    """Runs launches under the checks, and gives what the last one drew."""

    def run(launch, target="gfx942", check="all", **options):
        with emu.device(target, check=check, **options) as gpu:
            launch()
        return gpu.launches[-1].findings

    return run


def pytest_collection_modifyitems(items):
    for item in items:
        if "findings" in item.fixturenames:
            item.add_marker(pytest.mark.filterwarnings("ignore::emu.FindingWarning"))
