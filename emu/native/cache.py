"""Object code and the like on disk, up to a limit. Any failure to read or write costs time and nothing else."""

import hashlib
import os
import re
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from emu.errors import UsageError
from emu.native import file_locks

DEFAULT_LIMIT = "1G"

# The user may name a folder that holds other files. Only those with these endings are ours.
_ENTRY, _DRAFT, _LOCK = ".emu-entry", ".emu-draft", ".emu-lock"
_DIGEST_BYTES = 32
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_BLOCK_BYTES = 4096
_ABANDONED_AFTER_SECONDS = 3600
# Listing a large folder is slow, so that is done about this often while the limit's worth of bytes is written.
_TRIMS_PER_LIMIT = 128
# The rest is room for what is written before the next trim.
_SHARE_KEPT = 0.9


class Entry(NamedTuple):
    last_used: int  # in nanoseconds
    size: int
    path: str


def _folder() -> str:
    if chosen := os.environ.get("EMU_CACHE_DIR"):
        return chosen
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "triton-emu")


def cache_directory() -> Path:
    return Path(_folder())


def size_limit() -> int:
    """In bytes."""
    given = os.environ.get("EMU_CACHE_LIMIT") or DEFAULT_LIMIT
    if not (size := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?) *(?:([kmgt])(?:i?b)?|b)?", given.strip().lower())):
        raise UsageError(f"EMU_CACHE_LIMIT must be a size such as 500M or 2G, or 0 to keep nothing, not {given!r}")
    return int(float(size[1]) * _UNITS[size[2] or ""])


def _digest(name: str, code: bytes) -> bytes:
    # Covers the name too, so that a whole entry under the wrong name counts as damaged.
    digest = hashlib.sha256(name.encode())
    digest.update(code)
    return digest.digest()


def read(name: str) -> bytes | None:
    try:
        with open(f"{_folder()}/{name}{_ENTRY}", "rb", buffering=0) as file:
            entry = file.readall()
            with suppress(OSError):
                os.utime(file.fileno())  # many file systems do not keep the time of a read
    except OSError:
        return None
    code = entry[_DIGEST_BYTES:]
    return code if entry[:_DIGEST_BYTES] == _digest(name, code) else None


def write(name: str, code: bytes) -> None:
    """Other processes see the whole entry or none of it."""
    folder, limit, digest = _folder(), size_limit(), _digest(name, code)
    size, draft = _on_disk(_DIGEST_BYTES + len(code)), f"{folder}/{os.urandom(16).hex()}{_DRAFT}"
    if size <= limit * _SHARE_KEPT:
        try:
            _make_folder(folder)
            with open(draft, "xb") as file:
                file.write(digest + code)
            os.replace(draft, f"{folder}/{name}{_ENTRY}")
        except OSError:
            _remove(draft)
    # The digest serves as a lot to draw, so processes need no shared count of what they have written.
    if int.from_bytes(digest[:8]) / 2**64 * limit < size * _TRIMS_PER_LIMIT:
        trim(int(limit * _SHARE_KEPT))


def locked(name: str) -> AbstractContextManager[None]:
    """Others who ask for the same name wait for the block to end. Read the entry again inside it, before making it."""
    folder = _folder()
    _make_folder(folder)
    return file_locks.locking(f"{folder}/{name}{_LOCK}")


def entries() -> list[Entry]:
    return _files(_ENTRY)


def trim(room: int) -> None:
    """Removes the entries that have gone unused longest until the rest fit, and what killed processes left behind."""
    for entry in sorted(entries(), reverse=True):
        room -= entry.size
        if room < 0:
            _remove(entry.path)
    for draft in _files(_DRAFT):
        if time.time() - draft.last_used / 1e9 > _ABANDONED_AFTER_SECONDS:
            _remove(draft.path)
    for lock in _files(_LOCK):
        file_locks.remove_if_free(lock.path)


def _files(ending: str) -> list[Entry]:
    found = []
    with suppress(OSError), os.scandir(_folder()) as listing:
        for file in listing:
            if file.name.endswith(ending) and file.is_file(follow_symlinks=False):
                with suppress(OSError):  # another process may have removed it
                    state = file.stat()
                    found.append(Entry(state.st_mtime_ns, _on_disk(state.st_size), file.path))
    return found


def _on_disk(size: int) -> int:
    return max(-(-size // _BLOCK_BYTES), 1) * _BLOCK_BYTES


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
