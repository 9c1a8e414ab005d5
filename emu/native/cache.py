"""Object code and the like on disk. Any failure to read or write costs time and nothing else."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

_DIGEST_BYTES = 32


def cache_directory() -> Path:
    if chosen := os.environ.get("EMU_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "triton-emu")


def _digest(name: str, code: bytes) -> bytes:
    # Covers the name too, so that a whole entry under the wrong name counts as damaged.
    return hashlib.sha256(name.encode() + code).digest()


def read(name: str) -> bytes | None:
    try:
        entry = (cache_directory() / name).read_bytes()
    except OSError:
        return None
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _digest(name, code) else None


def write(name: str, code: bytes) -> None:
    """Other processes see the whole entry or none of it."""
    directory = cache_directory()
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix="partial-") as staging:
            draft = Path(staging, name)
            draft.write_bytes(_digest(name, code) + code)
            draft.replace(directory / name)
