"""Shortens each delay that the compiler put into some assembly, and asks the rules for hazards about the result.

No delay changes what the emulator computes, so nothing is run, and every path through the code counts.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from emu.errors import UnsupportedError
from emu.isa.amdgcn.hazards.delays import shortened
from emu.isa.instruction_sets import load_code
from emu.isa.interface import Code, Hazard, Instruction, Standing
from emu.targets import Target


class Shortening(NamedTuple):
    line: int  # of the assembly
    standing: Standing | None  # of the gravest hazard that it opens


def _decoded(code: Code) -> dict[int, Instruction]:
    instructions = {}
    for index in range(len(code.statements)):
        with suppress(UnsupportedError):
            instructions[index] = code.decode(index)
    return instructions


def hazards_in(assembly: str, target: Target) -> list[Hazard]:
    """Those that draw a finding or a notice."""
    code = load_code(assembly, target)
    return [hazard for hazard in code.hazards(_decoded(code)) if hazard.standing is not Standing.NEEDLESS]


def _without(gone: int, instructions: dict[int, Instruction]) -> dict[int, Instruction]:
    """Quicker than decoding all again."""

    def moved(index: int) -> int:
        return index - 1 if index > gone else index

    return {
        moved(index): replace(item, targets=tuple(map(moved, item.targets))) if item.targets else item
        for index, item in instructions.items()
        if index != gone
    }


def _by_line(code: Code, instructions: dict[int, Instruction]) -> set[tuple[int, int, int, Standing]]:
    return {
        (code.statements[hazard.first].line, code.statements[hazard.second].line, hazard.missing, hazard.standing)
        for hazard in code.hazards(instructions)
    }


def shortenings(assembly: str, target: Target) -> Iterator[Shortening]:
    code, lines = load_code(assembly, target), assembly.splitlines()
    instructions = _decoded(code)
    before = _by_line(code, instructions)
    for index, statement in enumerate(code.statements):
        if (text := shortened(statement)) is not None:
            mutant = load_code("\n".join([*lines[: statement.line - 1], text, *lines[statement.line :]]), target)
            opened = _by_line(mutant, instructions if text else _without(index, instructions)) - before
            yield Shortening(statement.line, max((standing for *_, standing in opened), default=None))
