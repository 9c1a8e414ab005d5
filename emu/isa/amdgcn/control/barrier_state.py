"""The barriers of gfx12 and later, kept in the cluster's words (CDNA5 manual, 5.6).

cluster barrier | count of sleeps | workgroup 0: its barrier, named barriers 1 to 16 | workgroup 1 ...
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.isa.amdgcn.registers import OWN_BARRIERS
from emu.isa.interface import Sync, Wave
from emu.native.lanes import Lanes

NAMED_BARRIERS = 16
MEMBERS, SIGNALS, COMPLETIONS = range(3)
_BARRIER_WORDS = 3
SLEEPS = _BARRIER_WORDS


def first_word(workgroup: Lanes) -> Lanes:
    return SLEEPS + 1 + workgroup * (1 + NAMED_BARRIERS) * _BARRIER_WORDS


def initialise(words: NDArray[np.uint32], cluster_size: int, wave_count: int) -> None:
    words[:] = 0
    # A lone workgroup is no cluster, and its cluster barrier does nothing.
    words[MEMBERS] = cluster_size if cluster_size > 1 else 0
    words[first_word(np.arange(cluster_size)) + MEMBERS] = wave_count


class Barrier(NamedTuple):
    wave: Wave
    first: Lanes

    @classmethod
    def of_cluster(cls, wave: Wave) -> "Barrier":
        return cls(wave, 0)

    @classmethod
    def of_workgroup(cls, wave: Wave, number: Lanes = 0) -> "Barrier":
        """Number 0 is the one for all its waves."""
        return cls(wave, wave.scalar(OWN_BARRIERS) + number * _BARRIER_WORDS)

    def get(self, word: int) -> Lanes:
        return self.wave.cluster_word(self.first + word)

    def set(self, word: int, value: Lanes) -> None:
        self.wave.set_cluster_word(self.first + word, value)

    def signal(self, sync: Sync = Sync.SIGNAL) -> None:
        self.wave.announce(sync, self.first)
        self.set(SIGNALS, self.get(SIGNALS) + 1)
        self._check()

    def leave(self) -> None:
        self.set(MEMBERS, np.maximum(self.get(MEMBERS), 1) - 1)
        self._check()

    def _check(self) -> None:
        is_complete = (self.get(SIGNALS) >= self.get(MEMBERS)) & (self.get(MEMBERS) != 0)
        self.wave.when(is_complete, lambda: self.wave.announce(Sync.COMPLETION, self.first))
        self.set(COMPLETIONS, self.get(COMPLETIONS) + is_complete.astype(np.uint32))
        self.set(SIGNALS, np.where(is_complete, 0, self.get(SIGNALS)))
