"""The table of instruction definitions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from emu.isa.amdgcn.reader import Reader
from emu.isa.interface import EXACT, Action, Fidelity
from emu.targets import Feature, Target

Decoder = Callable[[Reader], Action]
Needs = Feature | tuple[Feature, ...]  # a tuple holds alternatives


@dataclass(frozen=True)
class Definition:
    name: str
    decode: Decoder
    needs: Needs
    fidelity: Fidelity

    def suits(self, target: Target) -> bool:
        choices = self.needs if isinstance(self.needs, tuple) else (self.needs,)
        return any(map(target.has, choices)) and target.runs_assembly


_DEFINITIONS: defaultdict[str, list[Definition]] = defaultdict(list)


def define(name: str, decode: Decoder, needs: Needs = Feature.NONE, fidelity: Fidelity = EXACT) -> None:
    _DEFINITIONS[name].append(Definition(name, decode, needs, fidelity))


def instruction(*names: str, needs: Needs = Feature.NONE, fidelity: Fidelity = EXACT) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        for name in names:
            define(name, decode, needs, fidelity)
        return decode

    return register


def respell(old: str, new: str, needs: Needs) -> None:
    """A later generation's name for an instruction with the same meaning."""
    (definition,) = _DEFINITIONS[old]
    define(new, definition.decode, needs, definition.fidelity)


def find_definition(name: str, target: Target) -> Definition | None:
    """Of several definitions, the first that the target can have."""
    return next((definition for definition in _DEFINITIONS.get(name, ()) if definition.suits(target)), None)


def definitions_for(target: Target) -> list[Definition]:
    return [definition for name in _DEFINITIONS if (definition := find_definition(name, target))]
