"""Finds the stores that a launch's memory does not show, because it held their values already.

That is so after a GPU's autotuning trials, after an earlier launch, and where zeros are stored over zeros. The emulator
runs the launch again to find them, so a real GPU runs nothing that the program did not ask for.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from triton.errors import TritonError

from emu.checks.tolerance.views import Memory
from emu.errors import EmuError
from emu.fp_formats.arrays import Array
from emu.golden.capture.launches import CapturedLaunch, Kernel, Marks
from emu.golden.compare.sides import run_on, side_of
from emu.machine.memory.global_memory import Watch
from emu.machine.observers.observer import Hooks
from emu.runtime.active import active_options, is_emulating
from emu.runtime.options import Options, make_options
from emu.targets import TARGETS

CANNOT_RUN = (EmuError, TritonError, RuntimeError)
# Repeated, each of these is a large, finite number in every float format: one negative and one positive.
_FLOAT_BYTES = (0xF5, 0x75)
_SPARE_INSTRUCTIONS = 100_000


class _StorageWatch(Watch):
    """Both engines ask a watch about every write to its storage. This one marks them all."""

    def __init__(self, address: int, size: int) -> None:
        super().__init__(address)
        self.marks = np.zeros(size, bool)

    def is_within(self, starts: Any, size: int) -> bool:
        offsets = np.asarray(starts, np.int64).ravel() - self.address
        offsets = offsets[(offsets >= 0) & (offsets < len(self.marks))]
        np.put(self.marks, offsets[:, None] + np.arange(size), True, mode="clip")
        return False


def has_runnable_assembly(kernel: Kernel) -> bool:
    target = TARGETS.get(kernel.origin.target)
    return bool(kernel.assembly and target and target.runs_assembly)


def stand_in_for(kernel: Kernel, like: Options | None = None) -> Options | None:
    """A side that runs the kernel as it was when it was captured, with the limits of `like` or of the active device."""
    like = like or (active_options() if is_emulating() else make_options())
    origin, limits = kernel.origin, dict[str, Any](budget=like.budget, threads=like.threads)
    if kernel.function is not None and origin.kind == "emulator":
        return side_of(origin, **limits)
    if has_runnable_assembly(kernel):
        return make_options(origin.target, engine="isa", seed=origin.seed, **limits)
    if kernel.function is not None and origin.target.startswith("sm"):
        return make_options("sm90", engine="tl", **limits)
    return None  # the source on disk may have been changed since


def rewritten_on(side: Options | None, launch: CapturedLaunch) -> Marks | None:
    """The elements that the launch left as they were, and that `side` would have changed had they held other values.

    That leaves out inputs, padding, and updates that change nothing, such as adding zero. None if it cannot be told.
    """
    if side is None:
        return None
    try:
        stored, instructions = stored_on(side, launch, unchanged(launch))
    except CANNOT_RUN:
        return None
    return _changed_once_altered(side, launch, stored, instructions)


def left_out_on(side: Options, launch: CapturedLaunch, due: Marks) -> Marks:
    """Those of the `due` elements that `side` does not store. It may skip a store only while the value is right."""
    stored, instructions = stored_on(side, launch, due)
    missing = _without(due, stored)
    return _without(missing, _changed_once_altered(side, launch, missing, instructions))


def unchanged(launch: CapturedLaunch) -> Marks:
    return _not_empty({address: ~_differing(launch, address, launch.before, launch.after) for address in launch.before})


def stored_on(side: Options, launch: CapturedLaunch, among: Marks) -> tuple[Marks, int]:
    """Also gives the number of instructions that the launch takes."""
    if not among:
        return {}, 0
    watches = [_StorageWatch(address, len(marks)) for address, marks in among.items()]
    replay = run_on(side, launch, observers=[Hooks(watch=watch) for watch in watches])
    stored = {watch.address: watch.marks & among[watch.address] for watch in watches}
    return _not_empty(stored), replay.figures.instructions


def _changed_once_altered(side: Options, launch: CapturedLaunch, among: Marks, instructions: int) -> Marks:
    """One storage at a time, since a kernel may fault or hang once its indices or locks are altered."""
    side = replace(side, budget=min(side.budget, 2 * instructions + _SPARE_INSTRUCTIONS))
    changed = {address: np.zeros_like(marks) for address, marks in among.items()}
    for address, marks in among.items():
        for other in _other_contents(launch.before[address], _element_type(launch, address)):
            memory = launch.before | {address: np.where(marks, other, launch.before[address])}
            with suppress(*CANNOT_RUN):
                changed[address] |= marks & _differing(launch, address, memory, run_on(side, launch, memory).memory)
            if np.array_equal(changed[address], marks):
                break
    return _not_empty(changed)


def _other_contents(contents: Array, dtype: np.dtype[Any]) -> Iterator[Array]:
    """Lower and then higher, so that a maximum and a minimum act. An integer stays near: it may bound a loop."""
    if dtype.kind not in "iu":
        yield from (np.full_like(contents, byte) for byte in _FLOAT_BYTES)
        return
    for step, limit in ((np.subtract, np.iinfo(dtype).min), (np.add, np.iinfo(dtype).max)):
        other = contents.copy()
        numbers = other[: len(other) - len(other) % dtype.itemsize].view(dtype)
        step(numbers, 1, out=numbers, where=numbers != limit)
        yield other


def _element_type(launch: CapturedLaunch, address: int) -> np.dtype[Any]:
    return next(view.dtype for view in launch.views if view.storage == address)


def _differing(launch: CapturedLaunch, address: int, first: Memory, second: Memory) -> Array:
    """All the bytes of each element that differs."""
    differs, size = first[address] != second[address], _element_type(launch, address).itemsize
    whole = differs[: len(differs) - len(differs) % size]
    whole[:] = (whole.view(f"u{size}") != 0).repeat(size)
    return differs


def _without(marks: Marks, others: Marks) -> Marks:
    return _not_empty(marks | {address: marks[address] & ~others[address] for address in others})


def _not_empty(marks: Marks) -> Marks:
    return {address: marked for address, marked in marks.items() if marked.any()}
