"""Triton hashes its whole library in each process, to name its cache entries. We keep the result on disk."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import triton

from emu.native import cache as disk


@cache
def remembered_key(compute: Callable[[], str]) -> str:
    """It is computed again once any file of Triton's is touched."""
    root = Path(triton.__file__).parent
    files = sorted([*root.rglob("*.py"), *root.glob("_C/libtriton*")])
    states = [(str(path), (state := path.stat()).st_size, state.st_mtime_ns, state.st_ctime_ns) for path in files]
    name = "k" + hashlib.sha256(repr((triton.__version__, states)).encode()).hexdigest()[:40]
    if (key := disk.read(name)) is None:
        disk.write(name, key := compute().encode())
    return key.decode()
