"""Matrix instructions on registers (CDNA4 manual, 7.1 and 7.2). They ignore EXEC."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from emu.errors import UnsupportedError
from emu.fp_formats.formats import E8M0, F32, MX_FORMATS
from emu.fp_formats.rounding import widen_codes
from emu.isa import floats
from emu.isa.items import unpack_items
from emu.isa.matrix.choice import choose_rule, fidelity_of
from emu.isa.matrix.rule import ScaledFactor, factor, is_moderate
from emu.isa.operands import Uniform, Vectors, split_words, word_count
from emu.isa.reader import Reader
from emu.isa.registry import define
from emu.isa.wave import Action, Contraction, Wave
from emu.layouts.matrix import MFMA_UNITS, matrix_slots, scale_slots
from emu.layouts.matrix_forms import F64, MATRIX_FORMS, Element, MatrixForm, element_bits, storage_type
from emu.native.lanes import Lanes

_LANES = np.arange(64)
# The lane of B that each lane reads, for each value of BLGP.
_B_PATTERNS = (_LANES, _LANES % 32, _LANES % 32 + 32, (_LANES + 16) % 64, *(_LANES % 16 + 16 * n for n in range(4)))


@dataclass(frozen=True, eq=False)
class _Scale:
    place: Vectors | Uniform
    lowest_bit: int
    lanes: Lanes  # [item, lane]: the lane that holds the scale of each element


@dataclass(frozen=True, eq=False)
class _Input:
    registers: Vectors
    element: Element
    lanes: Lanes
    is_negated: bool
    flushes: bool

    def factors(self, wave: Wave, scale: _Scale | None) -> list[Any]:
        words = [word[self.lanes] for word in self.registers.words(wave)]
        items = [
            factor(_negated(code, self.is_negated), self.element)
            for code in unpack_items(words, element_bits(self.element))
        ]
        if self.flushes:
            items = [item._replace(value=floats.flush(item.value)) for item in items]
        if scale is None:
            return items
        values = widen_codes(scale.place.read(wave) >> scale.lowest_bit, E8M0)
        return [ScaledFactor(*item, values[lanes]) for item, lanes in zip(items, scale.lanes, strict=True)]


def _negated(code: Lanes, is_negated: bool) -> Lanes:
    return code ^ (1 << 63) if is_negated else code


def _read_controls(form: MatrixForm, read: Reader) -> tuple[tuple[Element, Element], tuple[Lanes, Lanes]]:
    """The types of A and B, and the lanes from which they are read. CBSZ and BLGP choose one or the other."""
    size, block, pattern = read.number("cbsz"), read.number("abid"), read.number("blgp")
    if form.is_mixed and not block and {size, pattern} <= set(range(len(MX_FORMATS))):
        return (MX_FORMATS[size], MX_FORMATS[pattern]), (_LANES, _LANES)
    if form.is_mixed or not (0 <= size <= 4 and 0 <= block < 1 << size <= form.blocks and 0 <= pattern < 8):
        raise UnsupportedError(f"cbsz:{size} abid:{block} blgp:{pattern} is undefined for this instruction")
    if pattern and (form.blocks == 1 or form.d_type == F64):
        raise UnsupportedError("blgp is not emulated for this instruction: the manual and measurements disagree")
    return (form.a_types[0], form.b_types[0]), (_LANES % (64 >> size) + (64 >> size) * block, _B_PATTERNS[pattern])


def _read_scales(form: MatrixForm, read: Reader, element_slots: tuple[Lanes, Lanes]) -> list[_Scale | None]:
    if not form.scale_block:
        return [None, None]
    scales: list[_Scale | None] = []
    for slots, low, high in zip(element_slots, read.numbers("op_sel", 2), read.numbers("op_sel_hi", 2), strict=True):
        lanes = np.empty(slots.size, int)
        lanes[slots] = np.repeat(scale_slots(form, slots.shape[1]), form.scale_block, axis=2)
        place = read.source(np.float32).place
        # A constant is a float, of which only the exponent counts.
        scales.append(
            _Scale(place, 8 * (low + 2 * high) % 32 if isinstance(place, Vectors) else 23, lanes.reshape(-1, 64))
        )
    return scales


def _decode(form: MatrixForm, read: Reader) -> Action:
    accumulator, mode, (types, lanes) = storage_type(form.d_type), read.mode(), _read_controls(form, read)
    slots, rule = matrix_slots(form, *types), choose_rule(form, *types, mode.fp16_overflow)
    negations = read.numbers("neg", 3) if form.d_type == F64 else [0, 0, 0]
    result_words = slots.items(slots.d) * word_count(accumulator)
    destination = read.vectors(result_words)
    inputs = [
        _Input(
            read.vectors(slots.items(slots.a) * element_bits(types[side]) // 32),
            types[side],
            lanes[side],
            bool(negations[side]),
            types[side] is F32 and mode.flushes_inputs(np.float32),
        )
        for side in (0, 1)
    ]
    addend = read.vectors(result_words) if read.note(bool(read.peek().bank)) else read.uniform(accumulator)
    scales = _read_scales(form, read, (slots.a, slots.b.transpose(0, 2, 1)))
    read.cost = form.m * form.n * form.k * form.blocks // 64

    def run(wave: Wave) -> None:
        a, b = (operand.factors(wave, scale) for operand, scale in zip(inputs, scales, strict=True))
        words = addend.words(wave) * (1 if isinstance(addend, Vectors) else slots.items(slots.d))
        codes = unpack_items(words, 8 * accumulator.itemsize)
        c = [rule.start(_negated(code, bool(negations[2])).view(accumulator)) for code in codes]
        is_quick = ~np.any(~reduce(np.bitwise_and, map(is_moderate, a + b))) if rule.quick_step else None
        d = wave.contract(Contraction(slots, min(rule.depth, form.k), a, b, c, rule.step, rule.quick_step, is_quick))
        destination.write_words(wave, [word for item in d for word in split_words(item)], None)

    return run


for _form in MATRIX_FORMS:
    if _form.unit in MFMA_UNITS:
        define(_form.name, partial(_decode, _form), _form.unit, fidelity_of(_form))
