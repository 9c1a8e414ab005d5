"""A small invented instruction set, written against `emu.isa.interface` alone.

A wave starts with its threads' numbers in r0. Arguments are pointers to uint32, and are named by their position.

    const rD, N          sum rD, rA, rB, ...   (any number of terms)
    id rD                the program id
    fetch rD, ARG, rI    put rS, ARG, rI       (global memory, at element rI)
    peek rD, rI          poke rS, rI           (shared memory)
    settle               waits for every fetch
    meet                 a barrier
    again N, rS          goes to statement N if rS is zero in lane 0
    scale N              later sums are multiplied by N, which is the wave's mode
    sneak rS, ARG, rI    a `put` that does not declare itself
    halt
"""

import hashlib
from pathlib import Path

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.interface import (
    Access,
    Code,
    Declaration,
    IdPlace,
    Instruction,
    Kind,
    Registers,
    SourceLine,
    Space,
    Start,
    Statement,
    StateSize,
    Status,
    Sync,
    WaitCounter,
)
from emu.native.lanes import broadcast
from emu.targets import Feature, Target

TOY = Target("toy", "Toy", "Toy", 4096, 4, 1 << 30, Feature.NONE, "")
FETCHES = WaitCounter("fetches")
_PROGRAM_ID, _ARGUMENTS = 0, 2  # scalar words
# The cache of handlers knows only the emulator's own source.
_VERSION = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def _register(wave, position):
    return wave.vector(wave.field(position))


def _set_result(wave, value):
    wave.set_vector(wave.field(0), 0, broadcast(value, wave.size), None)


def _in_global(wave):
    index = _register(wave, 2)
    base = wave.scalar(_ARGUMENTS + 2 * wave.field(1), np.uint64)
    return Access(Space.GLOBAL, base + 4 * index.astype(np.uint64), index == index, 4)


def _in_shared(wave):
    index = _register(wave, 1)
    return Access(Space.SHARED, 4 * index, index == index, 4)


def _put(wave):
    wave.store(_in_global(wave), [_register(wave, 0)])


def _announcing(sync, status):
    def run(wave):
        wave.announce(sync)
        return status

    return run


def _again(wave):
    wave.jump(wave.field(0))
    return np.where(_register(wave, 1)[0] == 0, np.uint32(Status.JUMP), np.uint32(Status.NEXT))


def _scale(wave):
    wave.set_mode(wave.field(0))
    wave.jump(wave.field(1))
    return Status.JUMP


# Each with its kind, its memory and its action.
_DEFINITIONS = {
    "const": (Kind.ARITHMETIC, (), lambda wave: _set_result(wave, wave.field(1))),
    "id": (Kind.ARITHMETIC, (), lambda wave: _set_result(wave, wave.scalar(_PROGRAM_ID))),
    "sum": (Kind.ARITHMETIC, (), None),
    "fetch": (Kind.LOAD, [Space.GLOBAL], lambda wave: _set_result(wave, *wave.load(_in_global(wave)))),
    "put": (Kind.STORE, [Space.GLOBAL], _put),
    "peek": (Kind.LOAD, [Space.SHARED], lambda wave: _set_result(wave, *wave.load(_in_shared(wave)))),
    "poke": (Kind.STORE, [Space.SHARED], lambda wave: wave.store(_in_shared(wave), [_register(wave, 0)])),
    "settle": (Kind.WAIT, (), lambda wave: None),
    "meet": (Kind.BARRIER, (), _announcing(Sync.BARRIER, Status.BARRIER)),
    "again": (Kind.BRANCH, (), _again),
    "scale": (Kind.ARITHMETIC, (), _scale),
    "sneak": (Kind.ARITHMETIC, (), _put),
    "halt": (Kind.END, (), _announcing(Sync.END, Status.END)),
}


class ToyCode(Code):
    name, target, mode_count, first_mode = "toy", TOY, 4, 1
    state_size = StateSize(scalar_words=8, vector_registers=16)

    def __init__(self, text):
        """Statements are separated by semicolons. The first is on line 1 of toy.py, and so on."""
        parts = [part.strip().partition(" ") for part in text.split(";")]
        self.statements = [
            Statement(mnemonic, operands, (SourceLine("toy.py", line),))
            for line, (mnemonic, _, operands) in enumerate(parts, 1)
        ]

    def decode(self, index, mode=None):
        if index >= len(self.statements) or self.statements[index].mnemonic not in _DEFINITIONS:
            raise UnsupportedError("no such toy")
        name, operands = self.statements[index].mnemonic, self.statements[index].operands.replace(",", "").split()
        (kind, spaces, action), factor = _DEFINITIONS[name], 1 if mode is None else mode
        fields = [int(operand.removeprefix("r")) for operand in operands]
        if name == "sum":

            def action(wave):
                _set_result(wave, factor * sum(_register(wave, term) for term in range(1, len(fields))))

        has_result = name in ("const", "id", "sum", "fetch", "peek")
        registers = [
            Registers("r", field, is_read=not (has_result and place == 0), is_written=has_result and place == 0)
            for place, field in enumerate(fields)
            if operands[place].startswith("r")
        ]
        return Instruction(
            Declaration(name, kind, frozenset(spaces), arrives=kind is Kind.BARRIER),
            f"toy {_VERSION} {name} {len(fields)} {factor}",
            (*fields, index + 1),
            action,
            tuple(registers),
            targets=(fields[0],) if kind is Kind.BRANCH else (),
            falls_through=kind is not Kind.END,
            counters=(FETCHES,) if name == "fetch" else (),
            limits={FETCHES: 0} if kind is Kind.WAIT else {},
        )

    def start(self, shape, waves, resident_waves):
        pointers = np.frombuffer(b"".join(shape.arguments), np.uint32)
        waves.scalars[:, _ARGUMENTS : _ARGUMENTS + len(pointers)] = pointers
        waves.vectors[:, 0] = np.array(waves.numbers)[:, None] * TOY.wave_size + np.arange(TOY.wave_size)
        return Start(entry=0, program_ids=[IdPlace(_PROGRAM_ID), None, None])
