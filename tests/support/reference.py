"""Published hardware data, which is kept beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("EMU_REFERENCE_DATA", Path(__file__).parents[3] / "shared" / "reference"))


def reference_file(name):
    if not (ROOT / name).exists():
        pytest.skip(f"needs the reference data {name}; set EMU_REFERENCE_DATA to its folder")
    return ROOT / name
