"""Keeps the conduct of the group in each place during one run."""

from emu.checks.races.records import Records, single
from emu.checks.races.signatures import NO_GROUP, Conduct, Sampling, end_last_conduct, sign_log
from emu.machine.observers.ledger import Log
from emu.machine.state import GroupState


class Signer:
    def __init__(self, sampling: Sampling, traits: Records) -> None:
        self.sampling, self._traits = sampling, traits
        self._conducts: dict[GroupState, Conduct] = {}

    def conduct_in(self, state: GroupState) -> Conduct:
        if state not in self._conducts:
            conduct = self._conducts[state] = single(Conduct)
            conduct.group = NO_GROUP
        return self._conducts[state]

    def follow(self, log: Log, state: GroupState) -> None:
        """Only in a run without a tracker, which would sign the events as it follows them."""
        sign_log(log, self.conduct_in(state), self.sampling, self._traits)

    def finish(self) -> Sampling:
        """Once the run has ended."""
        for conduct in self._conducts.values():
            end_last_conduct(conduct, self.sampling)
        return self.sampling
