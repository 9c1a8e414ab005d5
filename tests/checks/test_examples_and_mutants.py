"""The examples draw no report as they were compiled, and do with a barrier deleted."""

from pathlib import Path

import pytest

from emu.golden.recording.archive import Recording
from tests.support.targets import EACH_WAVE_SIZE, six_targets
from tools.mutation.mutants import changes_output, mutants_of, outputs, reports

STORED = Path(__file__).parents[1] / "golden" / "recordings"


def launches(target):
    with Recording(STORED / target) as recording:
        return list(recording)


@pytest.mark.parametrize("target", six_targets(quick=EACH_WAVE_SIZE))
def test_no_false_alarm(target):
    assert [launch.kernel.name for launch in launches(target) if reports(launch)] == []


@pytest.mark.parametrize(("target", "name"), [("gfx950", "gluon_matmul_kernel"), ("gfx1250", "gluon_mx_matmul_kernel")])
def test_mutants_that_change_the_output_are_reported(target, name):
    launch = next(launch for launch in launches(target) if launch.kernel.name == name)
    expected = outputs(launch)
    harmful = [mutant for mutant in mutants_of(launch) if changes_output(mutant.launch, expected)]
    assert harmful and [mutant.line for mutant in harmful if not reports(mutant.launch)] == []
