"""Matrix instructions on registers (CDNA3 manual, 7.1). They ignore EXEC."""

from functools import partial, reduce

import numpy as np

from emu.errors import UnsupportedError
from emu.fp_formats.formats import F32
from emu.isa import floats
from emu.isa.matrix.choice import choose_rule, fidelity_of
from emu.isa.matrix.rule import factor, is_moderate
from emu.isa.operands import Vectors, join_words, split_words, word_count
from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.wave import Action, Contraction, Wave
from emu.layouts.matrix import matrix_slots
from emu.layouts.matrix_forms import F64, MATRIX_FORMS, Element, MatrixForm, element_bits, storage_type
from emu.native.lanes import Lanes
from emu.targets import Feature

_LANES = np.arange(64)
# The lane of B that each lane reads, for each value of BLGP.
_B_PATTERNS = (_LANES, _LANES % 32, _LANES % 32 + 32, (_LANES + 16) % 64, *(_LANES % 16 + 16 * n for n in range(4)))


def _items(wave: Wave, registers: Vectors, element: Element) -> list[Lanes]:
    """One value per item, in the low bits."""
    words, size = registers.words(wave), element_bits(element)
    if size == 64:
        return [join_words(words[first : first + 2]) for first in range(0, len(words), 2)]
    return [word >> lowest for word in words for lowest in range(0, 32, size)]


def _read_broadcasts(form: MatrixForm, read: Reader) -> tuple[Lanes, Lanes]:
    """The lanes from which A and B are read."""
    size, block, pattern = read.number("cbsz"), read.number("abid"), read.number("blgp")
    if not (0 <= size <= 4 and 0 <= block < 1 << size <= form.blocks and 0 <= pattern < 8):
        raise UnsupportedError(f"cbsz:{size} abid:{block} blgp:{pattern} is undefined for this instruction")
    if pattern and (form.blocks == 1 or form.d_type == F64):
        raise UnsupportedError("blgp is not emulated for this instruction: the manual and measurements disagree")
    return _LANES % (64 >> size) + (64 >> size) * block, _B_PATTERNS[pattern]


def _decode(form: MatrixForm, read: Reader) -> Action:
    (a_type,), (b_type,), accumulator = form.a_types, form.b_types, storage_type(form.d_type)
    slots, mode = matrix_slots(form, a_type, b_type), read.mode()
    result_words = slots.items(slots.d) * word_count(accumulator)
    destination = read.vectors(result_words)
    a_registers = read.vectors(slots.items(slots.a) * element_bits(a_type) // 32)
    b_registers = read.vectors(slots.items(slots.b) * element_bits(b_type) // 32)
    addend = read.vectors(result_words) if read.note(bool(read.peek().bank)) else read.uniform(accumulator)
    a_lanes, b_lanes = _read_broadcasts(form, read)
    negations = read.numbers("neg", 3) if accumulator == np.float64 else [0, 0, 0]
    flushes = a_type is F32 and mode.flushes_inputs(np.float32)
    rule = choose_rule(form, a_type, b_type, mode.fp16_overflow)
    read.cost = form.m * form.n * form.k * form.blocks // 64

    def prepared(code: Lanes, negate: int) -> Lanes:
        return code ^ (1 << 63) if negate else code

    def run(wave: Wave) -> None:
        a = [factor(prepared(item[a_lanes], negations[0]), a_type) for item in _items(wave, a_registers, a_type)]
        b = [factor(prepared(item[b_lanes], negations[1]), b_type) for item in _items(wave, b_registers, b_type)]
        if flushes:
            a, b = ([item._replace(value=floats.flush(item.value)) for item in side] for side in (a, b))
        if isinstance(addend, Vectors):
            codes = _items(wave, addend, accumulator)
        else:
            codes = [addend.read(wave)] * slots.items(slots.d)
        c = [rule.start(prepared(code, negations[2]).view(accumulator)) for code in codes]
        is_quick = ~np.any(~reduce(np.bitwise_and, map(is_moderate, a + b))) if rule.quick_step else None
        d = wave.contract(Contraction(slots, min(rule.depth, form.k), a, b, c, rule.step, rule.quick_step, is_quick))
        destination.write_words(wave, [word for item in d for word in split_words(item)], None)

    return run


for _form in MATRIX_FORMS:
    if _form.unit is Feature.MATRIX_CDNA3:
        define(_form.name, partial(_decode, _form), _form.unit, fidelity_of(_form))
