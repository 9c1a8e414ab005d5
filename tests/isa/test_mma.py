"""`emu.isa.mma`, and the same instructions on registers, against captures and independent models."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from mmasim.amd.sim import MFMA

import emu
from emu.isa import matrix_instructions, mma
from emu.layouts import matrix_operand
from tests.golden.make_dot_products import FORMS, make_rows
from tests.support.matrix_model import DTYPES, dot_product, from_codes
from tests.support.reference import reference_file
from tests.support.targets import SIX_TARGETS, WAVE32
from tests.support.wave import Bench, as_words

ALL_FORMS = [(target, name) for target in SIX_TARGETS for name in matrix_instructions(target)]


def codes_of(array):
    return array.view(f"u{array.itemsize}")


def assert_same_but_for_nan_bits(result, expected):
    np.testing.assert_array_equal(*(np.where(x != x, 1, codes_of(x)) for x in (result, expected)))
    np.testing.assert_array_equal(result != result, expected != expected)


def read_rows(path):
    rows = map(json.loads, path.read_text().splitlines())
    return [row for row in rows if "mma" in row["instruction"] or "mfma" in row["instruction"]]


def outcomes(row):
    return [(overflow, int(row[key], 16)) for overflow, key in ((False, "d"), (True, "d_fp16_ovfl")) if key in row]


def check_rows(target, rows):
    assert rows
    for row in rows:
        form = matrix_instructions(target)[row["instruction"]]
        vectors = {
            key: [int(code, 16) for code in row[key].split()]
            for key in ("a", "b", "c", "scale_a", "scale_b")
            if key in row
        }
        a = np.tile(from_codes(vectors["a"], row["a_type"]), (form.m, 1))
        b = np.tile(from_codes(vectors["b"], row["b_type"]), (form.n, 1)).T
        c = np.tile(from_codes(vectors["c"], row["cd_type"]), (form.m, form.n))
        scales = [np.tile(np.uint8(vectors[key]), (form.m, 1)) for key in ("scale_a", "scale_b") if key in row]
        for overflow, expected in outcomes(row):
            result = codes_of(mma(target, form.name, a, b, c, *scales, fp16_overflow=overflow))
            assert {hex(code) for code in np.unique(result)} == {hex(expected)}, (row, overflow)


@pytest.mark.parametrize("target", FORMS)
def test_hardware_captures(target):
    check_rows(target, read_rows(reference_file(f"hardware_captures/{target}_dot_products.jsonl")))


@pytest.mark.parametrize("target", FORMS)
def test_the_slow_model_matches_the_captures_too(target):
    for row in read_rows(reference_file(f"hardware_captures/{target}_dot_products.jsonl")):
        assert [(overflow, dot_product(target, row, overflow)) for overflow, _ in outcomes(row)] == outcomes(row), row


@pytest.mark.parametrize("target", FORMS)
def test_golden_vectors(target):
    check_rows(target, read_rows(Path(__file__).parents[1] / "golden" / f"{target}_dot_products.jsonl"))


@pytest.mark.parametrize("target", FORMS)
def test_fresh_rows_of_the_slow_model(target):
    check_rows(target, make_rows(target, seed=1, repeats=10))


@pytest.mark.parametrize(("target", "family"), [("gfx90a", "cdna2"), ("gfx942", "cdna3")])
def test_published_model_vectors(target, family):
    vectors = np.load(reference_file(f"mfma_vectors/{family}.npz"))
    for name, form in json.loads(str(vectors["index"]))["instructions"].items():
        a, b, c, d = (
            from_codes(vectors[f"{name}/{key}"], form[kind])
            for key, kind in zip("ABCD", ("a", "b", "cd", "cd"), strict=True)
        )
        for index, code in vectors.get(f"{name}/fix", ()):
            codes_of(d).flat[index] = code
        assert_same_but_for_nan_bits(mma(target, name, a, b, c), d)


def random_tile(rng, shape, dtype, spread=0):
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
    largest = float(ml_dtypes.finfo(dtype).max)
    return (
        (rng.standard_normal(shape) * 2.0 ** rng.integers(-spread, spread + 1, shape))
        .clip(-largest, largest)
        .astype(dtype)
    )


def random_operands(form, spread=0, batch=()):
    rng = np.random.default_rng(0)
    shapes = (form.m, form.k), (form.k, form.n), (form.m, form.n)
    dtypes = form.a_dtypes[-1], form.b_dtypes[0], form.c_dtype
    return [random_tile(rng, batch + shape, dtype, spread) for shape, dtype in zip(shapes, dtypes, strict=True)]


def as_tensor(array):
    return torch.from_numpy(codes_of(array).copy()).view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize(
    ("target", "name"),
    # MMA-Sim builds a C++ extension for its f32 and f64 forms; the next test covers those.
    [
        (target, name)
        for target, name in ALL_FORMS
        if target in ("gfx90a", "gfx942") and name.endswith(("f16", "_1k", "xf32", "fp8", "bf8"))
    ],
)
def test_against_mmasim(target, name):
    operands = random_operands(matrix_instructions(target)[name], spread=9)
    model = MFMA({"gfx90a": "CDNA2", "gfx942": "CDNA3"}[target], name.removeprefix("v_mfma_"))
    tensors = list(map(as_tensor, operands))
    np.testing.assert_array_equal(mma(target, name, *tensors), model(*tensors).numpy())


@pytest.mark.filterwarnings("ignore::emu.UnverifiedWarning")
@pytest.mark.parametrize(("target", "name"), ALL_FORMS)
def test_every_form_is_a_matrix_product(target, name):
    form = matrix_instructions(target)[name]
    operands = random_operands(form, batch=(2,))
    a, b, c = (operand.astype(np.float64) for operand in operands)
    scales = []
    if form.scale_block:
        rng, count = np.random.default_rng(1), form.k // form.scale_block
        scales = [rng.integers(120, 130, shape).astype(np.uint8) for shape in ((2, form.m, count), (count, form.n))]
        a, b = (
            x * np.repeat(2.0 ** (s - 127.0), form.scale_block, axis)
            for x, s, axis in ((a, scales[0], -1), (b, scales[1], -2))
        )
    result = mma(target, name, *operands, *scales)
    assert result.dtype == form.d_dtype
    if form.d_dtype == np.int32:
        np.testing.assert_array_equal(result, (a @ b + c).astype(np.int64).astype(np.int32))
        return
    # Each product may lose what the unit's narrowest step drops: 13 bits are kept on gfx950, 10 of an xf32.
    cut = 2.0**-9 if "xf32" in name else 2.0**-10 if target == "gfx950" and operands[0].itemsize == 1 else 0
    bound = (cut + form.k * float(ml_dtypes.finfo(form.d_dtype).eps)) * (np.abs(a) @ np.abs(b) + np.abs(c))
    assert (np.abs(result.astype(np.float64) - (a @ b + c)) <= bound).all()


def test_float32_forms_are_a_chain_of_fused_steps():
    a, b = np.zeros((16, 4), np.float32), np.zeros((4, 16), np.float32)
    a[0], b[:, 0] = [1 + 2**-12, 2**24, -(2**24), 1], [1 + 2**-12, 1, 1, 0.25]
    a[1, 0], c = a[0, 0], np.full((16, 16), -1 - 2**-11, np.float32)
    assert list(mma("gfx942", "v_mfma_f32_16x16x4_f32", a, b, c)[:2, 0]) == [0.25, 2**-24]


def test_rdna3_is_inexact_on_small_integers():
    a, b = np.zeros((2, 16, 16), np.float16)
    a[0, 14:], b[14:, 0] = [3, 8], [8, 4]
    c = np.full((16, 16), -1, np.float32)
    assert mma("gfx1201", "v_wmma_f32_16x16x16_f16", a, b, c)[0, 0] == 55
    assert mma("gfx1100", "v_wmma_f32_16x16x16_f16", a, b, c)[0, 0] != 55


def test_gfx1250_is_marked_unverified():
    form = matrix_instructions("gfx1250")["v_wmma_scale16_f32_16x16x128_f8f6f4"]
    a, b = np.ones((16, 128), DTYPES["e2m1"]), np.ones((128, 16), DTYPES["e2m1"])
    scales = np.full((16, 8), 1.5, DTYPES["e4m3fn"])
    with pytest.warns(emu.UnverifiedWarning, match="gfx1250 is unverified"):
        result = mma("gfx1250", form.name, a, b, np.zeros((16, 16), np.float32), scales, scales.T)
    assert form.fidelity == "unverified" and (result == 128 * 1.5**2).all()


def test_integer_sum_wraps_unless_mode_says_otherwise():
    a, c = np.full((16, 32), 127, np.int8), np.full((16, 16), 2**31 - 1, np.int32)
    results = [mma("gfx942", "v_mfma_i32_16x16x32_i8", a, a.T, c, fp16_overflow=flag)[0, 0] for flag in (False, True)]
    assert results == [32 * 127**2 - 2**31 - 1, 2**31 - 1]


HALVES, SINGLES = np.zeros((16, 16), np.float16), np.zeros((16, 16), np.float32)
FP4 = np.zeros((16, 128), DTYPES["e2m1"])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("gfx9000", "v_mfma_f32_16x16x16_f16", HALVES, HALVES, SINGLES), "unknown target"),
        (("gfx950", "v_mfma_f32_16x16x8_xf32", HALVES, HALVES, SINGLES), "gfx950 has no matrix instruction"),
        (("gfx942", "v_mfma_f32_16x16x16_f16", SINGLES, HALVES, SINGLES), "a of .* dtype float16, not float32"),
        (("gfx942", "v_mfma_f32_16x16x16_f16", HALVES, HALVES[:8], SINGLES), r"b of .* shape \(..., 16, 16\)"),
        (("gfx942", "v_mfma_f32_16x16x16_f16", [HALVES] * 2, [HALVES] * 3, SINGLES), "do not broadcast"),
        (("gfx942", "v_mfma_f32_16x16x16_f16", HALVES, HALVES, SINGLES, 127), "takes no scales"),
        (("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", FP4, FP4.T, SINGLES, np.uint8([127])), "scale_a .* shape"),
        (("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", FP4, FP4.T, SINGLES, np.ones((16, 4))), "e8m0 codes"),
    ],
)
def test_wrong_calls_are_named(arguments, named):
    with pytest.raises(emu.UsageError, match=named):
        mma(*arguments)


@pytest.mark.parametrize("name", matrix_instructions("gfx942"))
def test_registers_hold_what_mma_gives(executor, name):
    form, wave = matrix_instructions("gfx942")[name], Bench(executor)
    operands, text = random_operands(form, spread=20, batch=(form.blocks,)), []
    for first, key, tile in zip((100, 120, 140), "ABC", operands, strict=True):
        layout = matrix_operand("gfx942", name, key)
        registers = np.zeros((64, 4 * (layout.register.max() + (tile.itemsize + 3) // 4)), np.uint8)
        registers.view(tile.dtype)[layout.lane, (32 * layout.register + layout.low_bit) // layout.bit_width] = tile
        words = registers.view(np.uint32).T
        wave.v[first : first + len(words)] = words
        text.append(f"v[{first}:{first + len(words) - 1}]")
    wave.run(f"s_mov_b64 exec, 1\n{name} {text[2]}, {', '.join(text)}")
    result = (
        wave.v[140 : 140 + len(words)]
        .T.copy()
        .view(form.d_dtype)[layout.lane, 32 * layout.register // layout.bit_width]
    )
    assert_same_but_for_nan_bits(result, mma("gfx942", name, *operands))


def place(wave, first, layout, tile):
    """Puts a tile in registers from `first`, and returns their text."""
    items = (32 * layout.register + layout.low_bit) // layout.bit_width
    codes = np.zeros((32, items.max() + 1), np.uint64)
    for offset in layout.lane_offsets:
        codes[layout.lane + offset, items] = codes_of(tile) & (1 << layout.bit_width) - 1
    words = as_words(codes, layout.bit_width)
    wave.v[first : first + len(words)] = words
    return f"v[{first}:{first + len(words) - 1}]"


@pytest.mark.filterwarnings("ignore::emu.UnverifiedWarning")
@pytest.mark.parametrize(("target", "name"), [(target, name) for target, name in ALL_FORMS if target in WAVE32])
def test_wmma_on_registers_gives_what_mma_gives(target, name):
    form, wave = matrix_instructions(target)[name], Bench("stepper", target=target)
    a, b, c = random_operands(form, spread=3, batch=(1,))
    formats = [tile.dtype if "f8f6f4" in name else None for tile in (a, b)]
    operands = [
        place(wave, first, matrix_operand(target, name, key, fmt), tile)
        for first, key, tile, fmt in zip((100, 120, 140), "ABC", (a, b, c), (*formats, None), strict=True)
    ]
    scales, rng = [], np.random.default_rng(1)
    if form.scale_block:
        count = form.k // form.scale_block
        scales = [rng.integers(120, 130, shape).astype(np.uint8) for shape in ((1, form.m, count), (1, count, form.n))]
        for first, key, tile in zip((160, 170), ("scale_a", "scale_b"), scales, strict=True):
            operands.append(place(wave, first, matrix_operand(target, name, key), tile))
    expected, layout = mma(target, name, a, b, c, *scales), matrix_operand(target, name, "D")
    modifiers = "neg_lo:[0,1,0]" if "_iu" in name else "matrix_a_fmt:MATRIX_FMT_FP4" if "f8f6f4" in name else ""
    wave.run(f"{name} v[0:{layout.register.max()}], {', '.join(operands)} {modifiers}")
    result = (wave.v[layout.register, layout.lane] >> layout.low_bit).astype(f"u{expected.itemsize}")
    np.testing.assert_array_equal(result, codes_of(expected))
