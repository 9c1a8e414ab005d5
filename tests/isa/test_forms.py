"""Statements of equal form use one compiled handler, so nothing but their fields may tell them apart."""

import random
import re
import zipfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from emu.errors import UnsupportedError
from emu.isa.amdgcn import registry
from emu.isa.amdgcn.generations import ALL
from emu.isa.amdgcn.mode import mode_number
from emu.isa.instruction_sets import instruction_set_of, load_code
from emu.isa.interface import Access, Role, Space
from emu.targets import TARGETS
from tests.isa.invented_text import invent_text
from tests.isa.traced_text import traced_text
from tests.support.targets import SIX_TARGETS

RECORDINGS = Path(__file__).parents[1] / "golden" / "recordings"
LONG_TRACES = re.compile("mfma|wmma|_async_|tensor_|_lds_|_cvt_scale")
EVERY_VARIATION, MOST_SHAPES, MOST_DRAWS = 1000, 8, 30
PROLOGUE = '.amdhsa_float_denorm_mode_32 3\n.file 1 "kernel.py"\n.loc 1 1\nlabel:'
# One flushes everything and has FP16_OVFL; the other rounds toward zero, which many instructions refuse.
OTHER_MODES = [mode_number(0x800000), mode_number(0x3FF)]
# What follows a statement can change how it is decoded.
SURROUNDINGS = [
    "global_atomic_cmpswap v90, v[92:93], v[94:95], off",
    ".loc 1 2\nglobal_atomic_cmpswap v90, v[92:93], v[94:95], off",
    "s_nop 0, s[0:100]",
    "global_load_lds_dword v90, s[90:91]\ntensor_load_to_lds s[80:83], s[84:91]",
    "\t.amdgpu_metadata\namdhsa.kernels:\n- .private_segment_fixed_size: 16\n.end_amdgpu_metadata",
]


def decoded(code, index, mode):
    try:
        return code.decode(index, mode)
    except UnsupportedError:
        return None


def group_by_form(statements):
    """From (code, index), and leaving out those that are refused."""
    groups = defaultdict(list)
    for code, index in statements:
        if instruction := decoded(code, index, code.first_mode):
            groups[instruction.form].append((code, index, instruction))
    return list(groups.values())


def check_group(group, traced_count=None):
    """Traces the first `traced_count` of the statements, or all."""
    (first_code, first_index, first), target = group[0], group[0][0].target
    first_text = traced_text(first, target) if len(group) > 1 else None
    first_under_modes = [decoded(first_code, first_index, mode) for mode in OTHER_MODES]
    for position, (code, index, instruction) in enumerate(group):
        pair = f"{first_code.statements[first_index]} and {code.statements[index]} on {target.name}"
        assert instruction.declaration == first.declaration, f"other declarations: {pair}"
        assert len(instruction.fields) == len(first.fields), f"other numbers of fields: {pair}"
        if 0 < position < (traced_count or len(group)):
            is_same_code = traced_text(instruction, target) == first_text  # too long for pytest to explain
            assert is_same_code, f"other code: {pair}"
        for mode, expected in zip(OTHER_MODES, first_under_modes, strict=True):
            other = decoded(code, index, mode) if position else expected
            assert (other and other.form) == (expected and expected.form), f"other forms under mode {mode}: {pair}"
            if other:
                assert other.fields == instruction.fields, f"other fields under mode {mode}: {pair}"
                assert other.declaration == instruction.declaration, f"other declarations under mode {mode}: {pair}"


def invented_statements(name, target, variations):
    """Some that differ in their numbers alone, and others that differ in one more thing, which the form may miss.

    `variations` limits how many there are of each sort: other surroundings, kinds of operands, and modifiers.
    """
    rng = random.Random(f"{name} {target.name}")

    def draw(shape=0, modifiers=(), after=""):
        text, asked = invent_text(name, target, shape, rng.randrange(1, 1 << 30), modifiers)
        return (load_code(f"{PROLOGUE}\n{text}\ns_nop 0\ns_nop 0\n{after}", target), 0), asked

    def some(items, most=variations):
        return rng.sample(items, min(most, len(items)))

    plain, asked = draw()
    statements = [plain]
    # A draw may be refused, or may have a number that belongs to the form.
    while len(statements) < MOST_DRAWS and not any(len(group) > 1 for group in group_by_form(statements)):
        statements.append(draw()[0])
    if (instruction := decoded(*plain, None)) and instruction.declaration.is_observed:
        statements += [draw(after=after)[0] for after in some(SURROUNDINGS)]
    statements += [draw(shape)[0] for shape in some(range(1, 1000), min(variations, MOST_SHAPES))]
    for modifier in some(asked):
        statement, asked_now = draw(modifiers=[modifier])
        statements.append(statement)
        # Some modifiers count only beside another.
        further = [token for token in asked_now if token not in asked]
        statements += [draw(modifiers=[modifier, token])[0] for token in some(further, 2)]
    return statements


def check_definition(name, target, variations=EVERY_VARIATION):
    groups = group_by_form(invented_statements(name, target, variations))
    assert any(len(group) > 1 for group in groups), f"nothing to compare for {name} on {target.name}"
    for group in groups:
        check_group(group)


def definitions_of(target):
    instruction_set_of(TARGETS[target])
    return registry.definitions_for(TARGETS[target])


def functions_in(decode):
    """Those that may see the reader. Arithmetic is held in objects, which this does not look into."""
    if isinstance(decode, partial):
        parts = (decode.func, *(item for item in decode.args if callable(item)))
        return tuple(function for part in parts for function in functions_in(part))
    return (getattr(decode, "__code__", None),)


def targets(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in SIX_TARGETS]


@pytest.mark.parametrize("is_long", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", targets("gfx942", "gfx1250"))
def test_every_variation_of_each_way_to_read_a_statement(target, is_long):
    ways = {}
    for item in definitions_of(target):
        if bool(LONG_TRACES.search(item.name)) == is_long:
            ways.setdefault((functions_in(item.decode), *invent_text(item.name, TARGETS[target])[1]), item.name)
    assert ways
    for name in ways.values():
        check_definition(name, TARGETS[target])


@pytest.mark.slow
@pytest.mark.parametrize("target", SIX_TARGETS)
def test_every_definition(target):
    """On the first target that has it."""
    seen = {item.decode for earlier in SIX_TARGETS[: SIX_TARGETS.index(target)] for item in definitions_of(earlier)}
    names = {item.decode: item.name for item in definitions_of(target) if item.decode not in seen}
    assert names
    for name in names.values():
        check_definition(name, TARGETS[target], variations=0 if LONG_TRACES.search(name) else 1)


@pytest.mark.parametrize("target", targets("gfx950"))
def test_compiled_statements(target):
    with zipfile.ZipFile(RECORDINGS / target / "recording.zip") as archive:
        texts = [archive.read(name).decode() for name in archive.namelist() if name.startswith("assembly/")]
    codes = [load_code(text, TARGETS[target]) for text in texts]
    statements = [(code, index) for code in codes for index in range(len(code.statements))]
    random.Random(0).shuffle(statements)
    groups = group_by_form(statements)
    assert sum(len(group) > 1 for group in groups) > 50
    # Compiled code has only instructions that its target has.
    instruction_set = instruction_set_of(TARGETS[target])
    names = {name for code in codes for item in code.statements for name in instruction_set.names_in(str(item))}
    assert {name for name in names - instruction_set.fidelities(TARGETS[target]).keys() if name[0] != "."} == set()
    for group in groups:
        check_group(group, traced_count=2)


def modifier_in_the_code(read):
    destination, is_set = read.written(read.vectors()), bool(read.ignore("glc"))
    return lambda wave: destination.write(wave, destination.read(wave) + int(is_set), None)


def register_in_the_code(read):
    destination = read.written(read.vectors())
    return lambda wave: destination.write(wave, destination.read(wave) + read.fields[0], None)


def modifier_in_the_declaration(read):
    read.orders_workgroups = bool(read.ignore("glc"))
    return lambda wave: None


def modifier_in_the_log(read):
    address, role = read.vectors(), Role.COHERENT if read.ignore("glc") else Role.PLAIN
    read.uses(Space.SHARED)

    def run(wave):
        addresses = address.read(wave)
        wave.load(Access(Space.SHARED, addresses, addresses < np.uint32(64), 4, role=role))

    return run


def mode_in_a_field(read):
    read.field(read.mode().register)
    return lambda wave: None


def modifier_noted_under_one_mode(read):
    is_set = bool(read.ignore("glc"))
    if read.mode().fp16_overflow:
        read.note(is_set)
    return lambda wave: None


@pytest.mark.parametrize(
    ("decode", "complaint"),
    [
        (modifier_in_the_code, "other code"),
        (register_in_the_code, "other code"),
        (modifier_in_the_declaration, "other declarations"),
        (modifier_in_the_log, "other code"),
        (mode_in_a_field, "other fields under mode"),
        (modifier_noted_under_one_mode, "other forms under mode"),
    ],
)
def test_a_planted_fault_is_found(decode, complaint, monkeypatch):
    monkeypatch.setitem(registry._DEFINITIONS, "v_planted", [])
    registry.define("v_planted", decode, ALL)
    with pytest.raises(AssertionError, match=complaint):
        check_definition("v_planted", TARGETS["gfx942"])
