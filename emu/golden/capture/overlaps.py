"""Joins storages that share memory, as those of `from_dlpack` and `from_numpy` do, so that a replay shares it too."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emu.checks.tolerance.views import Memory, View
from emu.compiler.signature import map_arguments
from emu.golden.capture.launches import CapturedLaunch, Descriptor


def without_overlaps(launch: CapturedLaunch, places: Mapping[int, int] | None = None) -> CapturedLaunch:
    """`places` says where each storage's memory really is, if that is not at its address.

    Raises ValueError if two storages disagree about a byte that they share.
    """
    homes = dict(_homes(launch.before, places or {address: address for address in launch.before}))
    if all(address == home for address, (home, _) in homes.items()):
        return launch

    def moved(value: Any) -> Any:
        if isinstance(value, Descriptor):
            return replace(value, base=moved(value.base))
        if not isinstance(value, View):
            return value
        home, offset = homes[value.storage]
        return replace(value, storage=home, offset=value.offset + offset)

    arguments = map_arguments(lambda _, value: moved(value), launch.kernel.signature, launch.arguments)
    before, after = _joined(launch.before, homes), _joined(launch.after, homes)
    return CapturedLaunch(launch.kernel, launch.grid, arguments, tuple(map(moved, launch.reached)), before, after)


def _homes(memory: Memory, places: Mapping[int, int]) -> Iterator[tuple[int, tuple[int, int]]]:
    """For each storage, the lowest of those that it is joined with, and its offset in that."""
    home = end = 0
    for address in sorted(memory, key=places.__getitem__):
        if places[address] >= end:
            home = address
        end = max(end, places[address] + len(memory[address]))
        yield address, (home, places[address] - places[home])


def _joined(memory: Memory, homes: dict[int, tuple[int, int]]) -> Memory:
    joined: Memory = {}
    for address, (home, offset) in homes.items():
        lower, contents = joined.get(home, np.zeros(0, np.uint8)), memory[address]
        shared = lower[offset : offset + len(contents)]
        if not np.array_equal(shared, contents[: len(shared)]):
            raise ValueError("two storages disagree about the memory that they share")
        joined[home] = np.concatenate([lower, contents[len(shared) :]])
    return joined
