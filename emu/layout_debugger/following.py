"""Follows one element through a conversion, an instruction at a time.

The kernel runs twice, with a different mark on that element. Only a place that shows both marks holds it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from emu.isa.interface import Kind
from emu.layout_debugger.conversion_kernel import ConversionKernel
from emu.layouts.amd.banks import WORD, bank_of
from emu.machine.observers.observer import Hooks
from emu.machine.observers.stops import Pause, Stop

_MARKS = (0xA5, 0x5A)


class _Sighting(NamedTuple):
    wave: int
    instruction: int  # the one that has just run
    registers: frozenset[int]  # bytes of that wave's
    lds: frozenset[int]


def _sightings(kernel: ConversionKernel, element: int, mark: int) -> list[_Sighting]:
    """After each instruction but the last of each wave."""
    seen: list[_Sighting] = []
    previous: list[tuple[int, int, int]] = []

    def look(pause: Pause) -> None:
        for place, wave, index in previous:
            memories = pause.state.vectors[place].view(np.uint8), pause.state.shared_memory(place)
            registers, lds = (frozenset(np.flatnonzero(memory == mark).tolist()) for memory in memories)
            seen.append(_Sighting(wave, index, registers, lds))
        previous[:] = [(pause.place, pause.number, pause.index)]

    values = np.zeros(math.prod(kernel.chain[0].shape), kernel.unsigned)
    values[element] = mark
    moving = kernel.executable.select(lambda declaration: declaration.kind is Kind.END or not declaration.is_uniform)
    kernel.run(values, Hooks(stops=[Stop(moving, look)]))
    return seen


def follow(kernel: ConversionKernel, element: int) -> list[dict[str, Any]]:
    """Each instruction that brings it to a new place, with those places."""
    executable, hops = kernel.executable, []
    stores = kernel.in_shared_memory(Kind.STORE)
    in_registers, in_lds = dict[int, frozenset[int]](), frozenset[int]()
    for first, second in zip(*(_sightings(kernel, element, mark) for mark in _MARKS), strict=True):
        registers, lds, statement = first.registers & second.registers, first.lds & second.lds, first.instruction
        places: list[dict[str, Any]] = []
        for byte in sorted(registers - in_registers.get(first.wave, frozenset())):
            number, lane = divmod(byte // WORD, executable.target.wave_size)
            name = executable.code.register_name(number)
            places.append({"wave": first.wave, "lane": lane, "register": name, "bit": byte % WORD * 8})
        if statement in stores:
            places += [{"address": byte, "bank": bank_of(executable.target, byte)} for byte in sorted(lds - in_lds)]
        in_registers[first.wave], in_lds = registers, lds
        if places:
            hops.append({"instruction": str(executable.statements[statement]), "places": places})
    return hops
