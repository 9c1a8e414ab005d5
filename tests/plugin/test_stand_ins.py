import re

import pytest

from tests.support.commands import run_module

SUITE = """
import pytest
from emu.pytest_plugin.watchdog import OutOfTime

sizes = pytest.mark.parametrize("n", range(1, 13))

@sizes
def test_runs(n): pass

@sizes
def test_fails(n):
    if n < 3: pytest.skip()
    assert False

@sizes
def test_never_runs(n): pytest.skip()

@sizes
def test_late(n):
    if n == 1: pytest.skip()
    raise OutOfTime

@sizes
@pytest.mark.xfail
def test_known(n): assert False

@pytest.fixture(params=[1, 2, 3])
def rows(request):
    if request.param == 1: pytest.skip()

def test_fixture(rows): pass

@pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.skip), 3])
def test_marked(n):
    if n == 1: pytest.skip()
"""
OUTCOMES = {
    "runs[1]": "PASSED",
    **{"fails[1]": "SKIPPED", "fails[2]": "SKIPPED", "fails[3]": "FAILED"},
    **{f"never_runs[{n}]": "SKIPPED" for n in range(1, 10)},
    **{"late[1]": "SKIPPED", "late[2]": "SKIPPED"},
    "known[1]": "XFAIL",
    **{"fixture[1]": "SKIPPED", "fixture[2]": "PASSED"},
    **{"marked[1]": "SKIPPED", "marked[3]": "PASSED"},
}
FIXTURES = """
import pytest

def noted(name):
    print(f"<{name}>")
    yield
    print(f"</{name}>")

@pytest.fixture(scope="module")
def model():
    yield from noted("model")
    raise ValueError

@pytest.fixture
def case(n): yield from noted(n)

@pytest.mark.parametrize("n", range(1, 7))
def test_even(model, case, n):
    if n % 2: pytest.skip()
"""


@pytest.fixture
def run(tmp_path):
    def run(suite, words):
        (tmp_path / "test_a.py").write_text(suite)
        return run_module(["pytest", "--emu", "gfx942", *words.split()], tmp_path).stdout

    return run


def test_cases_stand_in_until_one_has_run(run):
    output = run(SUITE, "-v --emu-sample 1 --emu-time-limit 600")
    assert dict(re.findall(r"^test_a.py::test_(\S+) ([A-Z]+)", output, re.MULTILINE)) == OUTCOMES
    assert "1 failed, 3 passed, 15 skipped, 46 deselected, 1 xfailed" in output
    assert "kept 7 of 66 cases, and 13 more in place of skipped ones" in output
    assert max(map(int, re.findall(r"(\d+)%\]", output))) == 100


@pytest.mark.slow
def test_workers_run_the_same_stand_ins(run):
    output = run(SUITE, "-v -n 2 --emu-sample 1 --emu-time-limit 600")
    assert {name: outcome for outcome, name in re.findall(r"%\] ([A-Z]+) test_a.py::test_(\S+)", output)} == OUTCOMES
    assert "1 failed, 3 passed, 15 skipped, 1 xfailed" in output and "and 13 more" in output


def test_a_fixture_of_many_cases_lasts_until_the_last_stand_in(run):
    output = run(FIXTURES, "-s --tb=line --emu-sample 2")
    assert "".join(re.findall(r"</?(?:model|\d)>", output)) == "<model><1></1><3></3><4></4><2></2></model>"
    output = run(FIXTURES, "-s --tb=line --emu-sample 1")
    assert "".join(re.findall(r"</?(?:model|\d)>", output)) == "<model><1></1><2></2></model>"
    assert "ERROR test_a.py::test_even[2]" in output and "1 passed, 1 skipped, 4 deselected, 1 error" in output
