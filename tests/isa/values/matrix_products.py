"""Matrix instructions, and float dot products within a lane, against exact sums and tests/support/matrix_model.py.

Where the operands lie in registers is tested in tests/layouts/, against AMD's own calculator and tables.
"""

import re
from functools import reduce

import ml_dtypes
import numpy as np

from emu.isa import matrix_instructions
from emu.isa.amdgcn.generations import GFX9, GFX942, GFX950, RDNA, RDNA3
from emu.layouts import matrix_operand
from tests.golden.make_dot_products import KINDS, make_row
from tests.isa.values.vector_integer import DUAL
from tests.support.matrix_model import DTYPES, dot_product, rdna4_step, value_of
from tests.support.numbers import F32, F64, Integer
from tests.support.value_tests import value_test, vgprs


def form_of(wave, name):
    """Later CDNA targets still take the names that CDNA2 has."""

    def outline(form):
        return form.m, form.n, form.k, form.blocks, form.a_dtypes, form.d_dtype

    forms = matrix_instructions(wave.target.name)
    if name in forms:
        return forms[name]
    old = outline(matrix_instructions("gfx90a")[name])
    return next(form for form in forms.values() if outline(form) == old and "xf32" not in form.name)


def codes_of(tile):
    return tile.view(f"u{tile.itemsize}").astype(np.uint64)


def place(wave, first, layout, tile):
    """Puts a tile in the registers from `first`, and returns their text."""
    words = -(-layout.bit_width // 32)
    count, codes = int(layout.register.max()) + words, codes_of(tile) & np.uint64(2**layout.bit_width - 1)
    wave.v[first : first + count] = 0
    for word, offset in np.ndindex(words, len(layout.lane_offsets)):
        bits = (codes >> np.uint64(32 * word)).astype(np.uint32) << layout.low_bit.astype(np.uint32)
        np.bitwise_or.at(wave.v, (first + layout.register + word, layout.lane + layout.lane_offsets[offset]), bits)
    return vgprs(first, 32 * count)


def take(wave, layout, dtype):
    """The tile in the registers from v0."""
    low, high = (wave.v[layout.register + word, layout.lane].astype(np.uint64) for word in (0, 1))
    return ((high << np.uint64(32) | low) >> layout.low_bit.astype(np.uint64)).astype(f"u{dtype.itemsize}").view(dtype)


def multiply(wave, name, a, b, c, modifiers=""):
    form = form_of(wave, name)
    layouts = [matrix_operand(wave.target.name, form.name, key) for key in "ABCD"]
    destination = place(wave, 0, layouts[3], np.zeros_like(c))
    sources = [place(wave, *where) for where in zip((100, 120, 140), layouts, (a, b, c), strict=False)]
    wave.run(f"{name} {destination}, {', '.join(sources)} {modifiers}")
    return take(wave, layouts[3], form.d_dtype)


def shapes_of(form):
    return [(form.blocks, *shape) for shape in ((form.m, form.k), (form.k, form.n), (form.m, form.n))]


def random_integers(rng, shape, dtype):
    return rng.integers(ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1, shape).astype(dtype)


@value_test(r"v_(mfma|wmma)_i32_\w+")
def integer_sums_wrap_or_saturate(wave, name):
    form = form_of(wave, name)
    for a_dtype, b_dtype in zip(form.a_dtypes, form.b_dtypes[::-1], strict=True):
        dtypes = a_dtype, b_dtype, np.int32
        a, b, c = (random_integers(wave.rng, *both) for both in zip(shapes_of(form), dtypes, strict=True))
        c[:, 0], c[:, 1] = 2**31 - 1, -(2**31)
        exact = a.astype(np.int64) @ b.astype(np.int64) + c
        is_signed = [int(ml_dtypes.iinfo(dtype).min < 0) for dtype in dtypes]
        signs = f"neg_lo:[{is_signed[0]},{is_signed[1]},0]" if "_iu" in name else ""
        np.testing.assert_array_equal(multiply(wave, name, a, b, c, signs), exact.astype(np.int32))
        if "_iu" in name:
            saturated = exact.clip(-(2**31), 2**31 - 1)
            np.testing.assert_array_equal(multiply(wave, name, a, b, c, f"{signs} clamp"), saturated)


def fused_chain(wave, name, a, b, c):
    kind = F64 if c.itemsize == 8 else F32
    pairs = zip(codes_of(a).tolist(), codes_of(b).tolist(), strict=True)
    return reduce(lambda total, pair: kind.fma(*pair, total), pairs, int(codes_of(c)[0]))


def modelled(wave, name, a, b, c):
    names = {np.dtype(dtype): key for key, dtype in DTYPES.items() if key != ("f32" if "xf32" in name else "tf32")}
    row = {key: " ".join(f"{code:x}" for code in codes_of(part)) for key, part in zip("abc", (a, b, c), strict=True)}
    row |= {"a_type": names[a.dtype], "b_type": names[b.dtype], "cd_type": "f32" if c.itemsize == 4 else names[c.dtype]}
    return dot_product(wave.target.name, row)


def float_product(rule):
    """Every element of a product that needs no rounding, and a few of one that does."""

    def check(wave, name):
        form, rng = form_of(wave, name), wave.rng
        parts = list(zip(shapes_of(form), (form.a_dtypes[0], form.b_dtypes[0], form.c_dtype), strict=True))
        # RDNA3 is inexact where signs differ.
        a, b, c = (rng.integers(0 if wave.is_in(RDNA3) else -3, 4, shape) for shape, _ in parts)
        tiles = [tile.astype(dtype) for tile, (_, dtype) in zip((a, b, c), parts, strict=True)]
        np.testing.assert_array_equal(multiply(wave, name, *tiles).astype(np.float64), a @ b + c)

        a, b, c = ((rng.normal(size=shape) * 2.0 ** rng.integers(-6, 4, shape)).astype(dtype) for shape, dtype in parts)
        found = codes_of(multiply(wave, name, a, b, c))
        for block, row, column in rng.integers(0, c.shape, (6, 3)):
            terms = a[block, row], b[block, :, column].copy(), c[block, row, column : column + 1]
            assert found[block, row, column] == rule(wave, name, *terms)

    return check


value_test(r"v_mfma_f(32|64)_[\dx]+(_\d+b)?_?f(32|64)", on=GFX9)(float_product(fused_chain))
value_test(r"v_mfma_f32_\w+(f16|_1k|xf32|fp8|bf8)", on=GFX942 | GFX950)(float_product(modelled))
value_test(r"v_wmma_f(16|32)_\w+", on=RDNA)(float_product(modelled))


@value_test(r"v_(dual_)?dot2(c|acc)?_f32_b?f16 v_dot4_f32_(fp|bf)8_(fp|bf)8", on=RDNA)
def one_step_of_the_matrix_unit(wave, name):
    target = "gfx1100" if wave.is_in(RDNA3) else "gfx1201"
    types = [{"fp8": "e4m3fn", "bf8": "e5m2"}.get(part, part) for part in name.partition("_f32_")[2].split("_")]
    count, accumulates = 4 if "dot4" in name else 2, bool(re.search("dot2(c|acc)", name))
    form = name, count, types[0], types[-1], "f32"
    rows = [make_row(wave.rng, target, form, KINDS[lane % len(KINDS)]) for lane in wave.lanes]
    codes = [[[int(code, 16) for code in row[key].split()] for key in "abc"] for row in rows]
    for register, operand in ((4, 0), (8, 1), (0 if accumulates else 12, 2)):
        wave.v[register] = [Integer(32 // len(row[operand])).join(row[operand]) for row in codes]
    wave.run(f"{name} v0, v4, v8{'' if accumulates else ', v12'} {DUAL if 'dual' in name else ''}")
    if target == "gfx1100":
        assert wave.v[0].tolist() == [int(row["d"], 16) for row in rows]
        return
    for found, row, (a, b, (c,)) in zip(wave.v[0], rows, codes, strict=True):
        # RDNA4's step has two groups of products, and a dot product fills only one.
        a, b = (
            [value_of(code, kind) for code in side] + [0.0] * count for side, kind in ((a, types[0]), (b, types[-1]))
        )
        assert found == rdna4_step(target, row, a, b, c, [], False), row
