"""Whether a launch needs no further run to show that its unset registers do not matter."""

import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.checks.decoded import describe, instructions_run
from emu.isa.interface import FreshWaves, Instruction, Kind, Space
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.observers.observer import Outcome
from emu.machine.state import GroupState


class _Proofs(NamedTuple):
    """Of one executable."""

    branches: NDArray[np.intp]  # those behind which a wave can arrive only from the branch itself
    outcomes: dict[tuple[int, int, bytes, bytes], bool]  # by the shape of a group, and the paths that were taken


_KNOWN: "weakref.WeakKeyDictionary[Executable, _Proofs]" = weakref.WeakKeyDictionary()


def ignores_unset_registers(dispatch: Dispatch, outcome: Outcome) -> bool:
    """False if they may matter. Scratch memory counts among them."""
    if outcome.failure:  # the instruction that failed is not counted as run
        return False
    executable, counts = dispatch.executable, outcome.counts
    if executable not in _KNOWN:
        _KNOWN[executable] = _Proofs(_countable_branches(executable), {})
    branches, outcomes = _KNOWN[executable]
    untaken = branches[counts[branches] == counts[branches + 1]]
    key = dispatch.wave_count, dispatch.cluster_size, np.packbits(counts != 0).tobytes(), untaken.tobytes()
    if key not in outcomes:
        outcomes[key] = _prove(dispatch, dict(instructions_run(executable, counts)), untaken.tolist())
    return outcomes[key]


def _countable_branches(executable: Executable) -> NDArray[np.intp]:
    branches = executable.select(lambda declaration: declaration.kind is Kind.BRANCH)
    targets = {index: describe(executable, index).targets for index in branches}
    reached = {target for found in targets.values() for target in found}
    return np.array(sorted(index for index in branches if targets[index] and index + 1 not in reached), np.intp)


def _prove(dispatch: Dispatch, ran: dict[int, Instruction], untaken: list[int]) -> bool:
    code = dispatch.executable.code
    if code.state_size.scratch_bytes and any(Space.SCRATCH in item.declaration.spaces for item in ran.values()):
        return False
    state = GroupState(dispatch.geometry())
    state.fill()
    waves = FreshWaves(list(range(dispatch.cluster_waves)), state.scalars, state.vectors, state.cluster_words)
    start = code.start(dispatch, waves, dispatch.cluster_waves)
    # The compiler may leave a register unset on a path that never goes on to its use.
    for index in untaken:
        if index in ran and index + 1 != start.entry:
            ran[index] = replace(ran[index], targets=(index + 1,))
    return code.ignores_unset_registers(ran, waves, start)
