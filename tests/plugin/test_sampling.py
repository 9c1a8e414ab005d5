import dataclasses
import enum
import itertools
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton.language as tl

from emu.pytest_plugin.choice import Case, choose
from emu.pytest_plugin.parameters import traits_of
from tests.support.commands import run_module

Problem = namedtuple("Problem", "rows seed")
Mode = enum.IntEnum("Mode", {"FAST": 1000})


@dataclasses.dataclass(slots=True)
class Config:
    shape: tuple
    is_causal: bool = True


class Opaque:
    def __array__(self):
        raise RuntimeError

    @property
    def shape(self):
        raise RuntimeError


def endless():
    value = [2]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("name", "value", "cost"),
    [
        ("n", 12, 12),
        ("n", np.int32(12), 12),
        ("shape", (3, 4), 12),
        ("shape", [3, -1, 4], 12),
        ("shape", torch.Size([3, 4]), 12),
        ("shape", (), 1),
        ("shapes", [(2, 3), (2, 3)], 12),
        ("lengths", [1] * 12, 12),
        ("indices", range(12), 12),
        ("config", {"m": 3, "inner": {"n": 4, "seed": 99}, "scale": 1e6}, 12),
        ("config", Config((3, 4)), 12),
        ("config", SimpleNamespace(m=3, n=4), 12),
        ("problem", Problem(12, 99), 12),
        ("x", torch.full((3, 4), 99), 12),
        ("x", np.full((3, 4), 99), 12),
        ("dim", 2048, 2048),
        *[("dim", 3, 1), ("axis", 9, 1), ("seed", 42, 1), ("rng_seed", 42, 1), ("window", -100, 1)],
        *[("x", kind, 1) for kind in (True, 1e6, "1024", None, Mode.FAST, Config, len, Opaque())],
        *[("x", dtype, 1) for dtype in (torch.float16, tl.float16, np.float16, np.dtype("f2"))],
    ],
    ids=lambda value: type(value).__name__,
)
def test_cost_of_a_parameter(name, value, cost):
    assert traits_of(name, value).cost == cost


def test_a_parameter_that_holds_itself_has_a_cost():
    assert traits_of("x", endless()).cost > 1


def picks(names, rows, count, seed=0):
    cases = [Case([traits_of(*pair) for pair in zip(names.split(), row, strict=True)], False) for row in rows]
    return [rows[position] for position in choose(cases, count, seed)]


GRID = list(itertools.product([4096, 16, 32], [torch.float16, torch.bfloat16, torch.float32], [False, True]))


@pytest.mark.parametrize("seed", range(4))
def test_the_cheapest_cases_differ_in_types_and_flags(seed):
    sizes, types, flags = map(set, zip(*picks("n dtype flag", GRID, 2, seed), strict=True))
    assert (sizes, len(types), len(flags)) == ({16}, 2, 2)
    assert len({dtype for _, dtype, _ in picks("n dtype flag", GRID, 3, seed)}) == 3
    assert sorted(n for n, _, _ in picks("n dtype flag", GRID, 7, seed)) == [16] * 6 + [32]


def test_successive_seeds_reach_every_equal():
    assert {picks("n dtype flag", GRID, 1, seed)[0] for seed in range(6)} == {row for row in GRID if row[0] == 16}


@pytest.mark.parametrize(("size", "second"), [(64, (64, "b")), (4096, (32, "a"))])
def test_a_new_type_is_worth_a_little_more_work(size, second):
    assert picks("n dtype", [(size, "b"), (32, "a"), (16, "a")], 2) == [(16, "a"), second]


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("M N", [(0, 4), (8, 8)]),
        ("shape", [((4, 0),), ((8, 8),)]),
        ("M offset", [(4096, 0), (8, 2)]),
        ("M padding", [(4096, (1, 1)), (8, (0, 0))]),
        ("M window", [(4096, -1), (8, 4)]),
        ("M seed", [(16, 0), (8, 1234)]),
        ("M N", [(10**400, 10**400), (8, 8)]),
    ],
)
def test_the_second_case_is_the_better_one(names, rows):
    assert picks(names, rows, 1) == [rows[1]]


SUITE = """
import pytest

@pytest.fixture(params=[512, 2])
def rows(request): return request.param

def test_fixture(rows): pass

def test_plain(): pass

@pytest.mark.parametrize("n", [
    pytest.param(1, marks=pytest.mark.skip),
    pytest.param(2, marks=pytest.mark.skipif("1 < 2")),
    pytest.param(4, marks=pytest.mark.skipif(False, reason="")),
    8,
    16,
])
def test_marks(n): assert n != 16

@pytest.mark.parametrize("n", [9, 3])
class TestOne:
    def test_same(self, n): pass

@pytest.mark.parametrize("n", [90, 30])
class TestTwo:
    def test_same(self, n): pass
"""
SAMPLE = {"test_fixture[2]", "test_plain", "test_marks[4]", "TestOne::test_same[3]", "TestTwo::test_same[30]"}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_a.py").write_text(SUITE)
    return lambda words: run_module(["pytest", "-rA", *words.split()], tmp_path)


def cases_run(done):
    lines = [line for line in done.stdout.splitlines() if line.startswith(("PASSED", "FAILED"))]
    return {line.split()[1].removeprefix("test_a.py::") for line in lines}


def test_each_function_of_each_class_keeps_its_cheapest_case(run):
    done = run("--emu gfx942 --emu-sample 1")
    assert cases_run(done) == SAMPLE
    assert "5 passed, 7 deselected" in done.stdout and "kept 5 of 12 cases" in done.stdout


def test_each_target_has_its_own_sample(run):
    done = run("--emu gfx942,gfx950 --emu-sample 1 -k test_fixture")
    assert cases_run(done) == {"test_fixture[gfx942-2]", "test_fixture[gfx950-2]"}


def test_the_sample_is_drawn_from_what_other_options_leave(run):
    done = run("--emu gfx942 --emu-sample 1 -k marks --deselect test_a.py::test_marks[4]")
    assert cases_run(done) == {"test_marks[8]"}
    named = "test_a.py::test_marks[16] test_a.py::test_marks[8] test_a.py::TestOne::test_same[9] test_a.py::TestTwo"
    done = run(f"--emu gfx942 --emu-sample 1 {named}")
    assert cases_run(done) == {"test_marks[16]", "test_marks[8]", "TestOne::test_same[9]", "TestTwo::test_same[30]"}
    assert cases_run(run("--emu gfx942 --emu-sample 1 --lf test_a.py")) == {"test_marks[16]"}


def test_the_choice_does_not_follow_the_order_of_collection(run, tmp_path):
    chosen = []
    for order in ("abc", "cab"):
        source = f"import pytest\n@pytest.mark.parametrize('kind', list({order!r}))\ndef test_kind(kind): pass"
        (tmp_path / "test_a.py").write_text(source + " " * len(chosen))
        chosen.append(cases_run(run("--emu gfx942 --emu-sample 1 --emu-seed 1")))
    assert chosen == [{"test_kind[b]"}] * 2


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--emu-sample 1", "--emu-sample needs --emu"),
        ("--emu-time-limit 1", "--emu-time-limit needs --emu"),
        ("--emu gfx942 --emu-sample 0", "at least 1, not 0"),
        ("--emu gfx942 --emu-sample 1.5", "--emu-sample: invalid"),
        *[(f"--emu gfx942 --emu-time-limit={value}", f"above 0, not {value}") for value in ("0", "-1", "nan", "inf")],
    ],
)
def test_wrong_call(run, words, complaint):
    done = run(words)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and complaint in done.stderr
