"""The differences that are known. docs/torch.md lists the same operators, with the same reasons."""

from typing import NamedTuple


class Known(NamedTuple):
    reason: str
    kinds: tuple[str, ...]
    names: str


KNOWN: tuple[Known, ...] = ()


def reason_for(name: str, kind: str) -> str | None:
    return next((known.reason for known in KNOWN if kind in known.kinds and name in known.names.split()), None)
