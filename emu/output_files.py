"""Writes the files that the user asks for. Whatever goes wrong, the old file stays whole, and no draft stays behind."""

import errno
import fcntl
import io
import os
import shutil
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from emu.errors import EmuError, UsageError

_DRAFT_PREFIX = ".partial-"
_DRAFTS = _DRAFT_PREFIX + "[0-9a-f]" * 32
# The folder is not ours to change, or the file is mounted by itself, as in a container.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


class WriteError(EmuError):
    def __init__(self, what: str, path: Path | str, cause: OSError) -> None:
        super().__init__(f"cannot write {what} to {path}: {cause.strerror or cause}")


def writable_path(path: Path | None, what: str) -> Path | None:
    """Refuses a path before the work begins. It is made absolute, since the script may change its folder."""
    if path and not os.access(path if os.path.exists(path) else Path(os.path.realpath(path)).parent, os.W_OK):
        raise UsageError(f"cannot write {what} to {path}")
    return path and path.absolute()


def write_file(path: Path, contents: str | IO[bytes], what: str) -> None:
    """A link stays a link, and a file keeps its permissions. `what` names the contents for a WriteError."""
    source = io.BytesIO(contents.encode()) if isinstance(contents, str) else contents
    try:
        if (descriptor := _descriptor_named(path)) is not None:
            sys.stdout.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                _copy(source, stream)
        elif path.exists() and not path.is_file():
            with path.open("wb") as device:
                _copy(source, device)
        else:
            _write_regular_file(Path(os.path.realpath(path)), source)
    except OSError as error:
        raise WriteError(what, path, error) from None


def remove_abandoned_drafts(folder: Path) -> None:
    """A draft is locked for as long as its process lives."""
    for path in folder.glob(_DRAFTS):
        with suppress(OSError), path.open("r+b") as draft:
            fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def _descriptor_named(path: Path) -> int | None:
    """Such as 1 for /dev/stdout. If that leads to a file, opening or replacing it would lose the other output."""
    while path.is_symlink() and path.exists():
        if os.path.realpath(path.parent) == os.path.realpath("/proc/self/fd"):
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _copy(source: IO[bytes], destination: IO[bytes]) -> None:
    source.seek(0)
    shutil.copyfileobj(source, destination)
    destination.flush()


def _write_regular_file(path: Path, source: IO[bytes]) -> None:
    remove_abandoned_drafts(path.parent)
    try:
        with _draft_in(path.parent) as draft:
            with suppress(FileNotFoundError):
                _take_permissions(draft, path.stat())
            _copy(source, draft)
            os.fsync(draft.fileno())  # some file systems say only now that they are full
            os.replace(draft.name, path)
    except OSError as error:
        if error.errno not in _CANNOT_REPLACE or not path.exists():
            raise
        _overwrite(path, source)


@contextmanager
def _draft_in(folder: Path) -> Iterator[IO[bytes]]:
    while True:
        path = folder / f"{_DRAFT_PREFIX}{uuid.uuid4().hex}"
        with path.open("xb") as draft:
            try:
                with suppress(OSError):  # where there are no locks, no draft counts as abandoned
                    fcntl.flock(draft, fcntl.LOCK_EX)
                if path.exists():  # before it was locked, another process may have taken it for abandoned
                    yield draft
                    return
            finally:
                path.unlink(missing_ok=True)


def _take_permissions(draft: IO[bytes], old: os.stat_result) -> None:
    # Anyone may choose one of their own groups, but only root may choose the owner.
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(draft.fileno(), owner, group)
    with suppress(OSError):  # a file system without permissions
        os.fchmod(draft.fileno(), stat.S_IMODE(old.st_mode))


def _overwrite(path: Path, source: IO[bytes]) -> None:
    """The room is taken before any old byte is changed."""
    with path.open("r+b") as file:
        old_size, size = file.seek(0, os.SEEK_END), source.seek(0, os.SEEK_END)
        try:
            os.posix_fallocate(file.fileno(), 0, max(size, 1))
        except OSError:
            file.truncate(old_size)
            raise
        file.seek(0)
        _copy(source, file)
        file.truncate()
