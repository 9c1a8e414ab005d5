"""`emu cache`."""

import json

import pytest
from click.testing import CliRunner

from emu.cli import cache as cache_command
from emu.cli.main import main
from emu.native import cache


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """The real package's compiled checks must not be cleared."""
    (tmp_path / "package" / "checks" / "__pycache__").mkdir(parents=True)
    (tmp_path / "package" / "checks" / "__init__.py").touch()
    monkeypatch.setattr(cache_command, "_PACKAGE", tmp_path / "package")
    for name in ("EMU_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("EMU_CACHE_LIMIT", "3M")


def figures(*options):
    done = CliRunner().invoke(main, ["cache", "--json", *options], catch_exceptions=False)
    return {row["cache"]: (row["files"], row["bytes"], row["limit"]) for row in json.loads(done.stdout)}


def test_it_shows_and_clears_only_what_is_ours(tmp_path):
    cache.write("first", bytes(100)), cache.write("second", bytes(5000))
    compiled = tmp_path / "package" / "checks" / "__pycache__"
    (compiled / "follow.nbi").write_bytes(bytes(10)), (compiled / "follow.1.nbc").write_bytes(bytes(20))
    others = {compiled / "follow.pyc", tmp_path / "kernel.hsaco", compiled.with_name("__init__.py")}
    for path in others:
        path.touch()
    assert figures() == {"emulator": (2, 3 * 4096, 3 * 2**20), "checks": (2, 30, None)}
    assert f"3.0 MiB  {tmp_path}" in CliRunner().invoke(main, ["cache"]).stdout
    assert figures("--clear") == {"emulator": (0, 0, 3 * 2**20), "checks": (0, 0, None)}
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == others


def test_a_bad_limit_is_a_usage_error(monkeypatch):
    monkeypatch.setenv("EMU_CACHE_LIMIT", "much")
    done = CliRunner().invoke(main, ["cache"])
    assert done.exit_code == 2 and "EMU_CACHE_LIMIT must be a size" in done.output
