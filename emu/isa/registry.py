"""The table of instruction definitions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from emu.isa.reader import Reader
from emu.isa.wave import Action
from emu.targets import Feature, Target

Decoder = Callable[[Reader], Action]


@dataclass(frozen=True)
class Fidelity:
    kind: str  # "exact", "approximate" or "unverified"
    note: str = ""


EXACT = Fidelity("exact")


def approximate(bound: str) -> Fidelity:
    return Fidelity("approximate", bound)


def unverified(doubt: str) -> Fidelity:
    return Fidelity("unverified", doubt)


@dataclass(frozen=True)
class Definition:
    name: str
    decode: Decoder
    needs: Feature
    fidelity: Fidelity


_DEFINITIONS: defaultdict[str, list[Definition]] = defaultdict(list)


def define(name: str, decode: Decoder, needs: Feature = Feature.NONE, fidelity: Fidelity = EXACT) -> None:
    _DEFINITIONS[name].append(Definition(name, decode, needs, fidelity))


def instruction(*names: str, needs: Feature = Feature.NONE, fidelity: Fidelity = EXACT) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        for name in names:
            define(name, decode, needs, fidelity)
        return decode

    return register


def find_definition(name: str, target: Target) -> Definition | None:
    return next((definition for definition in _DEFINITIONS.get(name, ()) if target.has(definition.needs)), None)


def definitions_for(target: Target) -> list[Definition]:
    return [definition for name in _DEFINITIONS if (definition := find_definition(name, target))]
