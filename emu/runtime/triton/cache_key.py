"""Triton hashes its whole library in each process, to name its cache entries. We keep the result on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import triton

from emu import clock
from emu.native import cache as disk


def _state_of(path: Path) -> tuple[str, int, int, int]:
    state = path.stat()
    return str(path), state.st_size, state.st_mtime_ns, state.st_ctime_ns


@cache
@clock.uncounted()
def remembered_key(compute: Callable[[], str]) -> str:
    """It is computed again once any file of Triton's is touched."""
    root = Path(triton.__file__).parent
    files = sorted([*root.rglob("*.py"), *root.glob("_C/libtriton*")])
    states = [_state_of(path) for path in files]
    name = "k" + hashlib.sha256(repr((triton.__version__, states)).encode()).hexdigest()[:40]
    if (key := disk.read(name)) is None:
        with disk.locked(name):
            if (key := disk.read(name)) is None:
                key = compute().encode()
                disk.write(name, key)
    return key.decode()
