"""Keeps torch usable in a forked child."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_open_blocks = 0


@contextmanager
def keep_forks_on_one_thread() -> Iterator[None]:
    """The device's operators start OpenMP's threads, and a forked child would wait for those for ever."""
    global _open_blocks
    _open_blocks += 1
    try:
        yield
    finally:
        _open_blocks -= 1


def _after_fork() -> None:
    if _open_blocks and (torch := sys.modules.get("torch")):
        torch.set_num_threads(1)  # as the workers of a DataLoader do


os.register_at_fork(after_in_child=_after_fork)
