"""Chooses the groups whose use of shared memory is followed, and remembers the signatures that were found clean."""

from collections.abc import Hashable

import numpy as np

from emu.checks.races.signatures import MOST_SIGNATURES, Sampling

_MOST_REMEMBERED = 16 * MOST_SIGNATURES


class Samples:
    """Of one executable. A wrong choice costs another run, and never a finding."""

    def __init__(self, instruction_count: int) -> None:
        self._clean: set[int] = set()
        self._conditions: Hashable = None
        self._repeats = np.zeros(instruction_count, np.uint8)
        self._expects_news, self._expects_doubts = True, False

    def sampling(self, conditions: Hashable, unproven: list[int] | None) -> Sampling:
        """For one run. Signatures hold only under equal `conditions`. It follows the `unproven` groups, or else all."""
        if conditions != self._conditions or len(self._clean) > _MOST_REMEMBERED:
            self._conditions = conditions
            self._clean.clear()
        sampling = Sampling.empty(unproven or [], self._repeats)
        sampling.plan.follows_all = unproven is None or self._expects_doubts
        sampling.plan.follows_next = self._expects_news or not self._clean
        return sampling

    def learn(self, sampling: Sampling, is_sound: bool) -> list[int] | None:
        """Returns a group for each signature that was skipped and is not known to be clean, or None for too many.

        A run `is_sound` if its shadow suited it.
        """
        plan = sampling.plan
        sightings = sampling.sightings[: plan.sightings].tolist()
        if sampling.found_repeats.tobytes() != self._repeats.tobytes():
            self._repeats, is_sound = sampling.found_repeats, False
        if is_sound:
            found_clean = {signature for signature, _, is_clean, _ in sightings if is_clean}
            self._expects_news = not found_clean <= self._clean
            self._expects_doubts = bool(plan.has_doubtful or plan.sightings > MOST_SIGNATURES)
            self._clean |= found_clean
        else:
            self._clean.clear()
        if plan.has_lost_skipped:
            return None
        return [group for signature, group, _, was_skipped in sightings if was_skipped and signature not in self._clean]
