"""Every dense matrix instruction, as data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from emu.fp_formats.formats import BF16, E4M3FNUZ, E5M2FNUZ, F16, TF32
from emu.isa.matrix import cdna3
from emu.isa.matrix.rule import FUSED_CHAIN, INTEGER, Element, Rule
from emu.layouts.matrix import MatrixSlots, mfma_slots
from emu.targets import Feature

_F32, _F64, _I8, _I32 = (np.dtype(dtype) for dtype in (np.float32, np.float64, np.int8, np.int32))


@dataclass(frozen=True)
class MatrixForm:
    name: str
    needs: Feature
    m: int
    n: int
    k: int
    blocks: int
    a: Element
    b: Element
    accumulator: np.dtype[Any]
    rule: Rule

    @cached_property
    def slots(self) -> MatrixSlots:
        return mfma_slots(self.m, self.n, self.k, self.blocks, 1 if self.accumulator == _F64 else 4)


def _cdna3_forms() -> Iterator[MatrixForm]:
    def forms(shapes: str, ending: str, a: Element, b: Element, result: Any, rule: Rule) -> Iterator[MatrixForm]:
        for shape in shapes.split():
            sizes, _, blocks = shape.partition("_")
            m, n, k = map(int, sizes.split("x"))
            name = f"v_mfma_{result.kind}{8 * result.itemsize}_{shape}_{ending}"
            yield MatrixForm(name, Feature.MFMA_CDNA3, m, n, k, int(blocks[:-1] or 1), a, b, result, rule)

    blocked = "32x32x4_2b 16x16x4_4b 4x4x4_16b"
    yield from forms("32x32x1_2b 16x16x1_4b 4x4x1_16b 32x32x2 16x16x4", "f32", _F32, _F32, _F32, FUSED_CHAIN)
    yield from forms("16x16x4 4x4x4_4b", "f64", _F64, _F64, _F64, FUSED_CHAIN)
    yield from forms(f"{blocked} 32x32x16 16x16x32", "i8", _I8, _I8, _I32, INTEGER)
    yield from forms("32x32x4 16x16x8", "xf32", TF32, TF32, _F32, cdna3.XF32)
    for half in (F16, BF16):
        yield from forms(f"{blocked} 32x32x8 16x16x16", half.name, half, half, _F32, cdna3.SIXTEEN_BIT)
    for (a_name, a), (b_name, b) in product({"fp8": E4M3FNUZ, "bf8": E5M2FNUZ}.items(), repeat=2):
        yield from forms("32x32x16 16x16x32", f"{a_name}_{b_name}", a, b, _F32, cdna3.EIGHT_BIT)


MATRIX_FORMS = tuple(_cdna3_forms())
