"""Makes a value test out of one line: mnemonics, types, and a function that says what one lane computes.

The function gets an integer by its value and a float by its code. Its result is wrapped to the result's width.
"""

from functools import cache

import numpy as np

from emu.isa.amdgcn.generations import ALL, GFX9
from emu.isa.amdgcn.registers import EXEC, SCC, VCC
from tests.support.numbers import FLAG, Integer, hard_operands
from tests.support.value_tests import sgprs, value_test, vgprs

_NOISE = 0x5A5A << 16  # beside a 16-bit operand


def _column(values, bits):
    return np.array([int(value) % (1 << bits) for value in values], np.uint64)


def _as_mask(flags):
    return int.from_bytes(np.packbits(flags.astype(bool), bitorder="little").tobytes(), "little")


def _write(registers, first, codes, bits, lanes=True):
    for word in range(-(-bits // 32)):
        np.copyto(registers[first + word], (codes >> np.uint64(32 * word)).astype(np.uint32), where=lanes)


def vector(names, results, operands, function, *, on=ALL, text=None, after="", rows=None, more_rows=(), **traits):
    """`results` is a type, or a type and FLAG. A FLAG among the operands is in VCC.

    text: the operands, if they are not simply the results and then {a}, {b} and so on. {d} is the first result.
    after: modifiers.
    rows, more_rows: operands to try in place of the usual ones, or besides them.
    accumulates: the last operand is the destination.
    keeps_half: a 16-bit result leaves the upper half alone on CDNA too, as it always does from gfx11.
    writes_exec: the flag goes to EXEC, and on CDNA also to a destination.
    """
    results = results if isinstance(results, tuple) else (results,)

    @cache
    def table():
        tried = [*more_rows, *(rows or hard_operands(operands))]
        answers = [function(*row) if len(results) > 1 else (function(*row),) for row in tried]
        columns = [*zip(*tried, strict=True), *zip(*answers, strict=True)]
        return np.array([_column(values, kind.bits) for values, kind in zip(columns, operands + results, strict=True)])

    value_test(names, on)(
        lambda wave, name: _check_lanes(wave, name, results, operands, table(), text, after, **traits)
    )


def _check_lanes(
    wave, name, results, operands, table, text, after, accumulates=False, keeps_half=False, writes_exec=False
):
    firsts = [4 + 4 * place for place in range(len(operands) - accumulates)] + [0] * accumulates
    vcc = "vcc" if wave.size == 64 else "vcc_lo"
    sources = [vcc if kind is FLAG else vgprs(first, kind.bits) for kind, first in zip(operands, firsts, strict=True)]
    has_destination = not writes_exec or wave.is_in(GFX9)
    destinations = [
        wave.mask_register(0) if kind is FLAG else vgprs(0, kind.bits) for kind in results
    ] * has_destination
    usual = ", ".join(destinations + sources[: len(sources) - accumulates])
    written = text.format(d=destinations[0], **dict(zip("abce", sources, strict=False))) if text else usual
    statement, count = f"{name} {written} {after}", table.shape[1]

    # The rows go to the lanes in turn. The first of them run once more, with some lanes turned off.
    every_lane, some_lanes = np.ones(wave.size, bool), np.isin(wave.lanes, wave.activate_some())
    for start, active in [(0, some_lanes), *((start, every_lane) for start in range(0, count, wave.size))]:
        part = table[:, np.arange(start, start + wave.size) % count]
        wave.set_pair(EXEC, _as_mask(active))
        for kind, first, codes in zip(operands, firsts, part, strict=False):
            if kind is FLAG:
                wave.set_pair(VCC, _as_mask(codes))
            else:
                _write(wave.v, first, codes | np.uint64(_NOISE * (kind.bits == 16)), kind.bits)
        expected = wave.copy()
        for kind, codes in zip(results, part[len(operands) :], strict=True):
            if kind is FLAG:
                for first in [0] * has_destination + [EXEC] * writes_exec:
                    expected.set_scalars(first, _as_mask(codes * active), wave.size)
            else:
                is_kept = kind.bits == 16 and (keeps_half or not wave.is_in(GFX9))
                _write(expected.v, 0, codes | wave.v[0] & 0xFFFF0000 * is_kept, kind.bits, active)
        try:
            wave.expect(statement, expected)
        except AssertionError as error:
            lane = np.argmax((wave.now.v != expected.v).any(0))
            error.add_note(f"on {wave.target.name}; lane {lane} had {[hex(code) for code in part[:, lane]]}")
            raise


def packed(names, kind, count, function, *, more_rows=(), **options):
    """Two results side by side, each from `count` operands of the same type."""
    single, pair = [*more_rows, *hard_operands((kind,) * count)], Integer(2 * kind.bits)
    half = Integer(kind.bits, getattr(kind, "is_signed", False))
    rows = [tuple(map(half.join, zip(*both, strict=True))) for both in zip(single, single[::-1], strict=True)]

    def on_both(*words):
        return half.join(map(function, *(half.split(word, 2) for word in words)))

    vector(names, pair, (pair,) * count, on_both, rows=rows[: len(rows) // 2 + 1], **options)


def scalar(names, result, operands, function, *, scc=None, on=ALL, text=None, accumulates=False):
    """`result` is FLAG if there is only SCC, and a FLAG among the operands is SCC too. Scalar code ignores EXEC.

    scc: gives the new SCC from the result, before that is wrapped, and the operands. Without it SCC must not change.
    text: the operands, if they are unusual. {0} and {1} write the low 16 bits of one as a constant. The registers
        are s0 for the destination, and s4, s8 and s12 for the others.
    accumulates: the first operand is the destination.
    """
    firsts = [0] * accumulates + [4 + 4 * place for place in range(len(operands) - accumulates)]

    @cache
    def table():
        return [(row, function(*row)) for row in _fewer(hard_operands(operands), operands)]

    @value_test(names, on)
    def check(wave, name):
        wave.set_pair(EXEC, 0)
        named = [(first, kind) for first, kind in zip(firsts, operands, strict=True) if first and kind is not FLAG]
        registers = [sgprs(first, kind.bits) for first, kind in [(0, result)] * (result is not FLAG) + named]
        for turn, (row, answer) in enumerate(table()):
            wave.s[SCC] = turn % 2
            for kind, first, value in zip(operands, firsts, row, strict=True):
                noise = _NOISE * (kind.bits == 16)
                wave.now.set_scalars(SCC if kind is FLAG else first, value % (1 << kind.bits) | noise, kind.bits)
            expected = wave.copy()
            expected.set_scalars(SCC if result is FLAG else 0, answer % (1 << result.bits), result.bits)
            if scc:
                expected.s[SCC] = scc(answer, *row)
            written = text.format(*(value % 65536 for value in row)) if text else ", ".join(registers)
            try:
                wave.expect(f"{name} {written}", expected)
            except AssertionError as error:
                error.add_note(f"on {wave.target.name}, with {[hex(value) for value in row]}")
                raise


def _fewer(rows, operands):
    """A scalar instruction takes one row at a time. Floats have many edges, which the vector forms all get."""
    return rows[:: 1 + len(rows) // 128] if not isinstance(operands[0], Integer) else rows[:-32]
