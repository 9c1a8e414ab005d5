"""How far an instruction's results are known to be the hardware's."""

from dataclasses import dataclass

FIDELITY_KINDS = ("exact", "approximate", "unverified")


@dataclass(frozen=True)
class Fidelity:
    kind: str
    note: str = ""


EXACT = Fidelity("exact")


def approximate(bound: str) -> Fidelity:
    return Fidelity("approximate", bound)


def unverified(doubt: str) -> Fidelity:
    return Fidelity("unverified", doubt)
