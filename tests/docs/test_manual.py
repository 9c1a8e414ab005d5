import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["formats.md", "matrix.md"])
def test_examples_hold(page):
    examples = blocks(page, "python")
    assert examples and all("assert" in example for example in examples)
    for example in examples:
        exec(example, {})


def test_hypothesis_finds_and_shrinks_the_planted_bug(tmp_path):
    (example,), (shown,) = blocks("property-tests.md", "python"), blocks("property-tests.md", "text")
    assert example == (DOCS / "examples" / "test_quantize.py").read_text()
    (tmp_path / "test_quantize.py").write_text(example)
    output = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output and "FAILED test_quantize.py::test_through_half" in output
    for line in shown.splitlines():
        assert line in output
