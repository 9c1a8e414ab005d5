"""The table of instruction definitions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from emu.isa.fidelity import EXACT, Fidelity
from emu.isa.reader import Reader
from emu.isa.wave import Action
from emu.targets import Feature, Target

Decoder = Callable[[Reader], Action]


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
