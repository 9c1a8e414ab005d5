"""The checks, `explain` and breakpoints observe the same run, and none changes what the others see."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
import triton
import triton.language as tl

import emu
from emu.layout_debugger import break_at, explain
from tests.public.pins import json_breaches
from tests.public.shapes import FINDING
from tests.support.commands import run_module

pytestmark = pytest.mark.filterwarnings("ignore::emu.FindingWarning")


@triton.jit
def reverse_and_sum(x, scratch, out, races: tl.constexpr):
    i = tl.arange(0, 512)
    tl.store(scratch + i, tl.load(x + i) * 2)
    if not races:
        tl.debug_barrier()
    backwards = tl.load(scratch + (511 - i))
    tl.store(out + i, backwards + tl.sum(backwards))


def observed(races, check=None, explains=0, callback=None):
    x, scratch, out = np.arange(512, dtype=np.float32), np.zeros(512, np.float32), np.zeros(512, np.float32)
    with emu.device(check=check) as gpu, ExitStack() as stack:
        explanations = [stack.enter_context(explain()) for _ in range(explains)]
        if callback:
            stack.enter_context(break_at("buffer_store*", callback))
        reverse_and_sum[(1,)](x, scratch, out, races, num_warps=8)
    return out.tolist(), gpu.launches[-1].findings, [explanation.as_json() for explanation in explanations]


@pytest.mark.parametrize("races", [False, True])
def test_together_they_give_what_each_gives_alone(races):
    stops = []
    out, findings, explanations = observed(races, "all", 2, lambda wave: stops.append(wave.number))
    assert [finding.check for finding in findings] == (["race"] if races else [])
    assert (out, findings, []) == observed(races, "all")
    assert explanations == 2 * observed(races, explains=1)[2]
    # The further runs that the checks make are not the program's.
    assert explanations[0]["kernels"][0]["launches"] == 1
    assert sorted(stops) == sorted(2 * list(range(8)))


@pytest.mark.parametrize("races", [False, True])
def test_stepping_draws_no_false_finding_and_keeps_its_result(races):
    def run_ahead(wave):
        while wave.step():
            pass

    out, findings, _ = observed(races, "all", callback=run_ahead)
    assert [finding.check for finding in findings] == (["race"] if races else [])
    assert out == observed(races, callback=run_ahead)[0]


def test_the_command_reports_costs_and_findings(tmp_path):
    (tmp_path / "racy.py").write_text(
        "import numpy as np\n"
        "from tests.layout_debugger.test_with_checks import reverse_and_sum\n"
        "reverse_and_sum[(1,)](np.arange(512, dtype='f4'), *np.zeros((2, 512), 'f4'), True, num_warps=8)\n"
    )
    ran = run_module(["emu", "layout", "explain", "--check", "race", "--json", "racy.py"], tmp_path)
    report = json.loads(ran.stdout)
    assert (ran.returncode, [finding["check"] for finding in report["findings"]]) == (1, ["race"])
    assert json_breaches(report["findings"], [FINDING]) == []
    assert report["kernels"][0]["cost"]["lds_passes"] > 0
