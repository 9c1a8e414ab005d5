"""`emu cache`: shows what the emulator keeps on disk, and clears it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import emu
from emu.cli.tables import show_rows
from emu.errors import EmuError
from emu.native import cache

_PACKAGE = Path(emu.__file__).parent


def _files_of_checks() -> list[Path]:
    """numba takes the first of three places that it can write to. In each, a folder of source has one of its own."""
    from numba import config
    from numba.core.caching import _CacheLocator
    from numba.misc.appdirs import AppDirs

    roots = [root for root in (config.CACHE_DIR, AppDirs(appname="numba", appauthor=False).user_cache_dir) if root]
    folders = set()
    for source in _PACKAGE.rglob("__init__.py"):
        folders.add(source.with_name("__pycache__"))
        folders.update(Path(root, _CacheLocator.get_suitable_cache_subpath(str(source))) for root in roots)
    return sorted(path for folder in folders for path in folder.glob("*.nb[ci]"))


def _sizes(paths: list[Path]) -> Iterator[int]:
    for path in paths:
        with suppress(OSError):  # another process may have removed it
            yield path.stat().st_size


def _row(name: str, sizes: list[int], limit: int | None, folders: list[str]) -> dict[str, Any]:
    return {"cache": name, "files": len(sizes), "bytes": sum(sizes), "limit": limit, "folders": folders}


def _rows() -> list[dict[str, Any]]:
    checks, sizes = _files_of_checks(), [entry.size for entry in cache.entries()]
    return [
        _row("emulator", sizes, cache.size_limit(), [str(cache.cache_directory().absolute())]),
        _row("checks", list(_sizes(checks)), None, sorted({str(path.parent) for path in checks})),
    ]


def _for_people(row: dict[str, Any]) -> dict[str, Any]:
    size, limit = (None if row[key] is None else f"{row[key] / 2**20:,.1f} MiB" for key in ("bytes", "limit"))
    folder = ", ".join(row["folders"]) or None
    return {"cache": row["cache"], "files": row["files"], "size": size, "limit": limit, "folder": folder}


def _clear() -> None:
    failures = []
    for path in [*(Path(entry.path) for entry in cache.entries()), *_files_of_checks()]:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            failures.append(f"{path}: {error.strerror}")
    cache.trim(0)
    if failures:
        raise EmuError(f"cannot remove {len(failures)} of the cached files, such as {failures[0]}")


def show_caches(clears: bool, as_json: bool) -> None:
    cache.size_limit()  # a bad one is refused before anything is removed
    if clears:
        _clear()
    show_rows([row if as_json else _for_people(row) for row in _rows()], as_json)
