"""How far an instruction's results are known to be the hardware's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fidelity:
    kind: str  # "exact", "approximate" or "unverified"
    note: str = ""


EXACT = Fidelity("exact")


def approximate(bound: str) -> Fidelity:
    return Fidelity("approximate", bound)


def unverified(doubt: str) -> Fidelity:
    return Fidelity("unverified", doubt)
