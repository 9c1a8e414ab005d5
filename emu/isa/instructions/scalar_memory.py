"""Scalar loads (CDNA3 manual, 8.2)."""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.syntax import Operand, registers_in
from emu.isa.wave import Action, Status, Wave
from emu.targets import Feature

_LOOKAHEAD = 256


def _is_read_later(read: Reader, register: Operand) -> bool:
    for statement in islice(read.following(), _LOOKAHEAD):
        first, *others = registers_in(statement.operands) or [Operand()]
        if any(register.overlaps(other) for other in others):
            return True
        if register.overlaps(first):
            return statement.mnemonic.startswith(("s_cmp", "s_bitcmp", "s_addk", "s_mulk"))
    return False


def _needed_bytes(read: Reader, destination: Operand) -> int:
    """The compiler widens bytes and halves to a word, and three words to four, even past the end of a tensor."""
    words = destination.count
    while words > destination.count // 2 + 1:
        if _is_read_later(read, replace(destination, index=destination.index + words - 1, count=1)):
            break
        words -= 1
    return 4 * words - 3


def _load(words: int, read: Reader) -> Action:
    needed_bytes = read.note(_needed_bytes(read, read.peek()))
    destination, base = read.scalars(words), read.scalars(2)
    is_register = read.note(bool(read.peek().bank))
    offset, extra = read.uniform(), read.offset()
    read.orders_workgroups = is_coherent = read.flag("glc")

    def run(wave: Wave) -> Status:
        distance = offset.value(wave) if is_register else offset.value(wave).view(np.int32)
        address = base.read(wave) + distance.astype(np.uint64) + extra.read_signed(wave)
        for position, word in enumerate(wave.load_uniform(address >> 2 << 2, words, needed_bytes)):
            wave.set_scalar(destination.first.read(wave) + position, word)
        return Status.POLLED if is_coherent else Status.STALLED

    return run


for _words in (1, 2, 4, 8, 16):
    define(f"s_load_dword{f'x{_words}' if _words > 1 else ''}", partial(_load, _words), Feature.GFX9)
