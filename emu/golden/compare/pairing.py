"""Pairs the tensors of two runs of a launch. Their addresses differ, so they go by how the kernel comes by them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from emu.checks.tolerance.views import View
from emu.compiler.signature import flat_arguments
from emu.fp_formats.arrays import Array
from emu.golden.capture.launches import CapturedLaunch

Pair = tuple[View, View]


def paired_views(new: CapturedLaunch, old: CapturedLaunch) -> list[Pair] | None:
    """None if the launches do not have the same tensors."""
    kinds = [[(view.type, view.shape) for view in launch.argument_views] for launch in (new, old)]
    if kinds[0] != kinds[1]:
        return None
    pairs = list(zip(new.argument_views, old.argument_views, strict=True))
    tables = [*_integer_arguments(new, old), *_tables(new, old, pairs)]
    unpaired = list(new.reached), list(old.reached)
    while tables:
        found = list(_led_to(new, old, tables.pop(0), unpaired))
        pairs += found
        tables += _tables(new, old, found)
    # An integer such as a seed may point into a tensor by chance, which the kernel then leaves alone.
    for launch, views in zip((new, old), unpaired, strict=True):
        if any(not np.array_equal(launch.before[view.storage], launch.after[view.storage]) for view in views):
            return None
    return pairs


def paired_storages(new: CapturedLaunch, old: CapturedLaunch, pairs: list[Pair]) -> list[Pair]:
    """Views of the whole storages that are laid out alike, since a kernel may write outside its arguments."""
    alike: dict[int, Pair] = {}
    unlike = set()
    for first, second in pairs:
        sizes = len(new.before[first.storage]), len(old.before[second.storage])
        if (first.offset, first.strides, sizes[0]) == (second.offset, second.strides, sizes[1]):
            alike.setdefault(first.storage, (_whole_storage(new, first), _whole_storage(old, second)))
        else:
            unlike.add(first.storage)
    return [pair for address, pair in alike.items() if address not in unlike]


def _whole_storage(launch: CapturedLaunch, view: View) -> View:
    size = view.dtype.itemsize
    return replace(view, offset=0, shape=(len(launch.before[view.storage]) // size,), strides=(size,))


def _integer_arguments(new: CapturedLaunch, old: CapturedLaunch) -> Iterator[tuple[Array, Array]]:
    first, second = (
        {parameter.name: value for parameter, value in flat_arguments(launch.kernel.signature, launch.arguments)}
        for launch in (new, old)
    )
    for name, value in first.items():
        if isinstance(value, int) and isinstance(second.get(name), int):
            yield np.array([value % 2**64], np.uint64), np.array([second[name] % 2**64], np.uint64)


def _tables(new: CapturedLaunch, old: CapturedLaunch, pairs: list[Pair]) -> Iterator[tuple[Array, Array]]:
    """The integers that may be pointers, in both runs."""
    for first, second in pairs:
        if first.type in ("i64", "u64"):
            yield first.of(new.before).ravel(), second.of(old.before).ravel()


def _led_to(
    new: CapturedLaunch, old: CapturedLaunch, table: tuple[Array, Array], unpaired: tuple[list[View], list[View]]
) -> Iterator[Pair]:
    """The tensors that the same entry of the table points into. They are taken out of `unpaired`."""
    by_entry = {_first_pointer(old, view, table[1]): view for view in unpaired[1]}
    for first in list(unpaired[0]):
        entry = _first_pointer(new, first, table[0])
        if entry is None or (second := by_entry.pop(entry, None)) is None:
            continue
        # Any of a storage's live tensors may have been found for it.
        is_same = (first.type, first.shape, first.offset) == (second.type, second.shape, second.offset)
        if not is_same and len(new.before[first.storage]) == len(old.before[second.storage]):
            yield _whole_storage(new, first), _whole_storage(old, replace(second, type=first.type))
        elif (first.type, first.shape) == (second.type, second.shape):
            yield first, second
        else:
            continue
        unpaired[0].remove(first)
        unpaired[1].remove(second)


def _first_pointer(launch: CapturedLaunch, view: View, words: Array) -> int | None:
    places = np.flatnonzero((words >= view.storage) & (words < view.storage + len(launch.before[view.storage])))
    return int(places[0]) if len(places) else None
