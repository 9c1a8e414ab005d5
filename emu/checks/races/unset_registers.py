"""Whether a launch needs no further run to show that its unset registers do not matter."""

import weakref

import numpy as np

from emu.checks.statements_run import instructions_run
from emu.isa.interface import FreshWaves, Space
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.observers.observer import Outcome
from emu.machine.state import GroupState

# For each shape of group and set of statements that an executable has run.
_KNOWN: "weakref.WeakKeyDictionary[Executable, dict[tuple[int, int, bytes], bool]]" = weakref.WeakKeyDictionary()


def ignores_unset_registers(dispatch: Dispatch, outcome: Outcome) -> bool:
    """False if they may matter. Scratch memory counts among them."""
    if outcome.failure:  # the instruction that failed is not counted as run
        return False
    known = _KNOWN.setdefault(dispatch.executable, {})
    key = dispatch.wave_count, dispatch.cluster_size, np.packbits(outcome.counts != 0).tobytes()
    if key not in known:
        known[key] = _prove(dispatch, outcome)
    return known[key]


def _prove(dispatch: Dispatch, outcome: Outcome) -> bool:
    code, ran = dispatch.executable.code, instructions_run(dispatch.executable, outcome.counts)
    if code.state_size.scratch_bytes and any(Space.SCRATCH in item.declaration.spaces for item in ran.values()):
        return False
    state = GroupState(dispatch.geometry())
    state.fill()
    waves = FreshWaves(list(range(dispatch.cluster_waves)), state.scalars, state.vectors, state.cluster_words)
    return code.ignores_unset_registers(ran, waves, code.start(dispatch, waves, dispatch.cluster_waves))
