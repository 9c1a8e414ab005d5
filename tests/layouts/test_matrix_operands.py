import gzip
import json

import numpy as np
import pytest
from tensor_layouts import atoms_amd

import emu
from emu.isa import matrix_instructions
from emu.layouts import matrix_operand
from tests.support.reference import reference_file

FAMILIES = {"gfx90a": "cdna2", "gfx942": "cdna3", "gfx1100": "rdna3", "gfx1201": "rdna4"}


def locations(layout):
    width = np.full_like(layout.lane, layout.bit_width)
    copies = [np.stack([layout.register, layout.lane + by, layout.low_bit, width], -1) for by in layout.lane_offsets]
    return np.stack(copies, -2)


@pytest.mark.parametrize("target", FAMILIES)
def test_against_amds_calculator(target):
    with gzip.open(reference_file(f"matrix_layouts/{FAMILIES[target]}.json.gz")) as file:
        published = json.load(file)["instructions"]
    assert set(published) == set(matrix_instructions(target))
    for name, entry in published.items():
        for key in {"A", "B", "C", "D", "C_opsel4", "D_opsel4"} & set(entry):
            layout = matrix_operand(target, name, key[0], upper="opsel" in key)
            np.testing.assert_array_equal(locations(layout), entry[key], f"{name} {key}")


SINGLE_BLOCK_ATOMS = [
    ("gfx90a" if atom.name.startswith("CDNA_") else target, atom)
    for prefix, target in (("CDNA3_", "gfx942"), ("CDNA3P_", "gfx950"))
    for name, atom in vars(atoms_amd).items()
    if name.startswith(prefix)
]


@pytest.mark.parametrize(("target", "atom"), SINGLE_BLOCK_ATOMS, ids=lambda item: getattr(item, "name", item))
def test_results_against_tensor_layouts(target, atom):
    layout, (m, n, _) = matrix_operand(target, atom.ptx, "D"), atom.shape_mnk
    # The atom's coordinates are (group of lanes, column) and (group of four registers, register).
    found = [
        atom.c_layout(divmod(int(lane), n), divmod(int(register), 4))
        for lane, register in zip(layout.lane.flat, layout.register.flat, strict=True)
    ]
    np.testing.assert_array_equal(found, np.arange(m * n).reshape(n, m).T.ravel())


@pytest.mark.parametrize("target", [*FAMILIES, "gfx950", "gfx1250"])
def test_no_two_elements_overlap(target):
    for name, form in matrix_instructions(target).items():
        choices = [dtype for dtype in form.a_dtypes if "f8f6f4" in name] or [None]
        operands = [(key, fmt) for key in "AB" for fmt in choices] + [("C", None), ("D", None)]
        for key, fmt in operands + [("scale_a", None), ("scale_b", None)] * bool(form.scale_block):
            layout = matrix_operand(target, name, key, fmt)
            starts = np.sort(layout.lane * 4096 + layout.register * 32 + layout.low_bit, axis=None)
            assert np.diff(starts).min() >= layout.bit_width, (name, key)


@pytest.mark.parametrize(
    ("target", "name", "operand", "fmt", "element", "expected"),
    [
        # Register, lane and lowest bit, read from the tables in the CDNA4 and CDNA5 manuals.
        ("gfx950", "v_mfma_f32_16x16x32_bf16", "A", None, (3, 21), (2, 35, 16)),
        ("gfx950", "v_mfma_i32_32x32x32_i8", "B", None, (22, 17), (1, 49, 16)),
        ("gfx950", "v_mfma_f32_32x32x64_f8f6f4", "A", "e2m1", (5, 41), (1, 37, 4)),
        ("gfx950", "v_mfma_f32_32x32x64_f8f6f4", "A", "e4m3fn", (5, 41), (6, 5, 8)),
        ("gfx950", "v_mfma_scale_f32_16x16x128_f8f6f4", "scale_b", None, (3, 2), (0, 50, 0)),
        ("gfx1250", "v_wmma_f32_16x16x4_f32", "A", None, (2, 3), (1, 18, 0)),
        ("gfx1250", "v_wmma_f32_16x16x32_f16", "A", None, (1, 25), (4, 17, 16)),
        ("gfx1250", "v_wmma_f16_16x16x32_f16", "D", None, (11, 2), (1, 18, 16)),
        ("gfx1250", "v_wmma_f32_16x16x64_fp8_fp8", "B", None, (26, 1), (2, 17, 16)),
        ("gfx1250", "v_wmma_f32_16x16x128_f8f6f4", "A", "e5m2", (0, 49), (4, 16, 8)),
        ("gfx1250", "v_wmma_f32_16x16x128_f8f6f4", "A", "e2m3", (0, 69), (6, 0, 30)),
        ("gfx1250", "v_wmma_scale_f32_32x16x128_f4", "A", None, (17, 40), (9, 17, 0)),
        ("gfx1250", "v_wmma_scale_f32_32x16x128_f4", "D", None, (25, 3), (9, 19, 0)),
        ("gfx1250", "v_wmma_scale16_f32_32x16x128_f4", "scale_a", None, (20, 5), (1, 20, 8)),
    ],
)
def test_entries_of_the_manuals(target, name, operand, fmt, element, expected):
    assert tuple(locations(matrix_operand(target, name, operand, fmt))[0][element][0][:3]) == expected


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("v_mfma_f32_32x32x64_f8f6f4", "A"), "name one of the formats"),
        (("v_mfma_f32_32x32x8_f16", "A", "e2m1"), "name one of the formats"),
        (("v_mfma_f32_32x32x8_f16", "scale_a"), "has no operand"),
        (("v_wmma_f32_16x16x16_f16", "A"), "has no matrix instruction"),
    ],
)
def test_wrong_calls_are_named(arguments, named):
    with pytest.raises(emu.UsageError, match=named):
        matrix_operand("gfx950", *arguments)
