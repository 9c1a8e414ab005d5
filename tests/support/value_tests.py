"""The register of value tests, and the bench that they run on. tests/isa/test_values.py runs them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from emu.isa.amdgcn.generations import ALL
from emu.isa.amdgcn.mode import mode_number
from emu.isa.amdgcn.registers import EXEC, MODE
from emu.isa.instruction_sets import load_code
from tests.support.wave import Bench

WATCHED_VGPRS = 64


@dataclass(frozen=True)
class ValueTest:
    names: re.Pattern
    targets: frozenset
    check: Callable


VALUE_TESTS = []


def value_test(names, on=ALL):
    """Registers `check(wave, name)` for each mnemonic that matches one of `names`, on those of its targets in `on`.

    `names` holds regular expressions, with spaces between them. `wave` is a fresh `ValueBench`.
    """

    def register(check):
        VALUE_TESTS.extend(ValueTest(re.compile(pattern), on, check) for pattern in names.split())
        return check

    return register


class State(NamedTuple):
    """All that a kernel can see."""

    v: np.ndarray
    s: np.ndarray
    lds: np.ndarray
    scratch: np.ndarray
    memory: np.ndarray

    def set_scalars(self, first, value, bits=32):
        for word in range(-(-bits // 32)):
            self.s[first + word] = value >> 32 * word & 0xFFFFFFFF


@cache
def _code(text, target):
    return load_code(text, target)


@cache
def _decode(text, target, index, mode):
    return _code(text, target).decode(index, mode)


class ValueBench(Bench):
    """A wave with 4 KiB of global memory. The stepper needs no compilation, and other tests compare the executors."""

    def __init__(self, target, executor="stepper"):
        super().__init__(executor, target=target)
        self.rng = np.random.default_rng(0)
        self.now = State(
            self.v[:WATCHED_VGPRS], self.s[: MODE + 1], self.lds, self.state.scratch(0), np.zeros(4096, "u1")
        )
        self.lanes = range(self.size)

    def is_in(self, targets):
        return self.target.name in targets

    def randomise(self):
        """Fills VGPRs and all memories with noise, and returns the address of global memory."""
        for part in (self.now.v, self.now.lds, self.now.scratch, self.now.memory):
            part[:] = np.frombuffer(self.rng.bytes(part.nbytes), part.dtype).reshape(part.shape)
        return self.map(self.now.memory)

    def activate_some(self):
        """Turns a quarter of the lanes off, among them the first, and returns the others."""
        active = [lane for lane in self.lanes if lane % 4 != lane // 4 % 4]
        self.set_pair(EXEC, sum(1 << lane for lane in active))
        return active

    def mask_register(self, first):
        """The text of a lane mask."""
        return f"s{first}" if self.size == 32 else f"s[{first}:{first + 1}]"

    def copy(self):
        return State(*(part.copy() for part in self.now))

    def decode(self, text, index=0):
        return _decode(text, self.target, index, mode_number(int(self.s[MODE])))

    def steps(self, text):
        """Runs straight-line code, and yields the status after each instruction."""
        for index in range(len(_code(text, self.target).statements)):
            yield self.execute(self.decode(text, index))

    def run(self, text):
        return list(self.steps(text))[-1]

    def expect(self, text, expected):
        """Runs `text`, which must leave exactly the `State` that is expected. Returns the last status."""
        status = self.run(text)
        self.require(expected, f"after {text}")
        return status

    def require(self, expected, when="now"):
        for part, found, wanted in zip(State._fields, self.now, expected, strict=True):
            if found.tobytes() != wanted.tobytes():
                place = tuple(np.argwhere(found != wanted)[0].tolist())
                raise AssertionError(f"{when}, {part}{list(place)} is {found[place]:#x}, not {wanted[place]:#x}")


def vgprs(first, bits=32):
    return _registers("v", first, bits)


def sgprs(first, bits=32):
    return _registers("s", first, bits)


def _registers(file, first, bits):
    return f"{file}{first}" if bits <= 32 else f"{file}[{first}:{first + -(-bits // 32) - 1}]"
