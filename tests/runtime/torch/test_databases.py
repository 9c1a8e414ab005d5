"""A seeded sample of torch's databases of operators and modules. `python -m tools.torch_device` runs them whole."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tools.torch_device.cases import Call, Case
from tools.torch_device.comparison import compare
from tools.torch_device.exceptions import KNOWN

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
@pytest.mark.parametrize(("target", "seed"), [("sm90", 0), ("gfx942", 1)])
def test_a_sample_has_only_known_differences(target, seed):
    options = [f"--target={target}", f"--seed={seed}", "--cases=400", "--samples=3"]
    command = [sys.executable, "-m", "tools.torch_device", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"400 cases: (\d+) agree", done.stdout)[1]) > 380


def refusing(values):
    raise RuntimeError("no kernel")


@pytest.mark.parametrize(
    ("on_device", "fault"),
    [
        (lambda values: values * 2, None),
        (lambda values: (values * 2).cpu(), "device"),
        (lambda values: (values * 2).float(), "dtype"),
        (lambda values: (values * 2).T.contiguous().T, "strides"),
        (lambda values: (values * 2).flatten(), "shape"),
        (lambda values: values * 2 + 1, "values"),
        (lambda values: values + values.detach(), "gradients"),
        (refusing, "fails"),
    ],
)
def test_the_comparison_notices_each_kind_of_difference(on_device, fault):
    def doubled(values):
        return on_device(values) if type(values) is torch.Tensor and values.is_cuda else values * 2

    def calls():
        yield Call(doubled, (torch.rand(3, 5, dtype=torch.bfloat16, device="cuda", requires_grad=True),), {})

    outcome = compare(Case("doubled", torch.bfloat16, calls, has_gradients=True), "gfx942", None, 0)
    assert list(outcome.faults) == ([fault] if fault else [])


def test_the_manual_lists_every_known_difference():
    page = (ROOT / "docs/torch.md").read_text()
    for known in KNOWN:
        [row] = [line for line in page.splitlines() if known.reason in line]
        assert re.findall("`(.+?)`", row.split("|")[1]) == known.names.split()
