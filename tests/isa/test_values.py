"""Runs the value tests in tests/isa/values/, and holds every exact instruction to having one that can fail."""

import importlib
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

import emu.isa.amdgcn.instructions  # noqa: F401  (fills the registry)
from emu.isa.amdgcn.registry import all_definitions
from emu.isa.interface import Kind
from tests.support.value_tests import VALUE_TESTS, ValueBench

pytest.register_assert_rewrite("tests.isa.values")
for _path in sorted(Path(__file__).with_name("values").glob("*.py")):
    importlib.import_module(f"tests.isa.values.{_path.stem}")

DEFINITIONS = defaultdict(list)
for _definition in all_definitions():
    DEFINITIONS[_definition.name].append(_definition)
TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1150", "gfx1201", "gfx1250")


@cache
def value_tests_of(name):
    return [test for test in VALUE_TESTS if test.names.fullmatch(name)]


def checks_on(target, name):
    return [test.check for test in value_tests_of(name) if target in test.targets]


def alike_targets(definition):
    """Its targets, oldest first, in groups that have the same value tests."""
    groups = defaultdict(list)
    for target in TARGETS:
        # RDNA3.5 differs from RDNA3 only in the instructions that it adds.
        if target in definition.needs and not (target == "gfx1150" and "gfx1100" in definition.needs):
            groups[tuple(checks_on(target, definition.name))].append(target)
    return groups.values()


class Watching(ValueBench):
    """Notes the kind of the instruction that is under test."""

    def __init__(self, target, name):
        super().__init__(target)
        self.name, self.kind = name, None

    def execute(self, instruction):
        if instruction.declaration.name == self.name:
            self.kind = instruction.declaration.kind
        return super().execute(instruction)


class Skipping(Watching):
    """Has `s_nop` in its place."""

    def decode(self, text, index=0):
        return super().decode(re.sub(rf"(?m)^ *{self.name}(_e32|_e64)?(_dpp|_sdwa)?\b.*", "s_nop 0", text), index)


class Flipping(Watching):
    """Gets one bit wrong in each word that the instruction changes, or in v0 if it changes none."""

    def execute(self, instruction):
        if instruction.declaration.name != self.name:
            return super().execute(instruction)
        before = self.copy()
        try:
            return super().execute(instruction)
        finally:
            changes = [new.view("u4") ^ old.view("u4") for new, old in zip(self.now, before, strict=True)]
            for part, changed in zip(self.now, changes, strict=True):
                part.view("u4")[:] ^= changed & -changed
            if not any(changed.any() for changed in changes):
                self.v[0] ^= 1


def passes(check, wave, name):
    try:
        check(wave, name)
    except (Exception, pytest.fail.Exception):
        return False
    return True


def hold_to_a_value_test(target, name, checks):
    """Returns a check that passes on the instruction as it is, and fails when that is skipped or made wrong."""
    for check in checks:
        wave = Watching(target, name)
        check(wave, name)
        # A comparison that is always true leaves EXEC as it was.
        has_no_effect = wave.kind is Kind.NO_OP or name.startswith(("v_cmpx_t_", "v_cmpx_tru_"))
        spoilers = [Flipping] if has_no_effect else [Flipping, Skipping]
        if not any(passes(check, spoiler(target, name), name) for spoiler in spoilers):
            return check
    raise AssertionError(
        f"{name} is exact on {target}, but no value test notices when it is skipped or its result is wrong. "
        'Add one to tests/isa/values/, or give it another label: see "An instruction" in docs/architecture.md'
    )


NAMES = [
    name
    for name, definitions in DEFINITIONS.items()
    if any(definition.fidelity.kind == "exact" for definition in definitions) or value_tests_of(name)
]


@pytest.mark.parametrize("name", NAMES)
def test_value(name):
    for definition in DEFINITIONS[name]:
        for *_, target in alike_targets(definition):
            checks = checks_on(target, name)
            if definition.fidelity.kind == "exact":
                checks.remove(hold_to_a_value_test(target, name, checks))
            for check in checks:
                check(ValueBench(target), name)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_values_on_older_targets(target):
    for definition in all_definitions():
        if any(target in older for *older, _ in alike_targets(definition)):
            for check in checks_on(target, definition.name):
                check(ValueBench(target), definition.name)


@pytest.mark.parametrize("name", ["v_div_scale_f32", "v_div_fmas_f32", "v_div_fmas_f64", "v_cvt_sr_fp8_f32"])
def test_rare_paths_in_native_code(name):
    """The random operands of tests/isa/test_executors_agree.py hardly reach them."""
    for check in checks_on("gfx1201", name):
        check(ValueBench("gfx1201", "native"), name)


def test_every_definition_is_on_a_target_that_is_tested():
    assert [definition.name for definition in all_definitions() if not alike_targets(definition)] == []


def test_each_value_test_has_an_instruction():
    used = {test for name in DEFINITIONS for test in value_tests_of(name)}
    assert [test.names.pattern for test in VALUE_TESTS if test not in used] == []


def only_runs(wave, name):
    wave.run(f"{name} v0, 5")


def only_sees_a_change(wave, name):
    wave.v[0] = 0
    wave.run(f"{name} v0, 5")
    assert wave.v[0].all()


def only_sees_no_change(wave, name):
    wave.expect(f"{name} v0, v0", wave.copy())


@pytest.mark.parametrize(
    "checks", [[], [lambda wave, name: None], [only_runs], [only_sees_a_change], [only_sees_no_change]]
)
def test_a_check_that_misses_a_wrong_value_does_not_count(checks):
    with pytest.raises(AssertionError, match="no value test notices"):
        hold_to_a_value_test("gfx942", "v_mov_b32", checks)
