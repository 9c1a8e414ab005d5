"""The manual's commands and examples run, and print what it shows."""

import doctest
import importlib
import re
import runpy
import shlex
import shutil
from pathlib import Path

import click
import pytest
import yaml

from emu.cli.main import main
from tests.support.commands import run_module
from tests.support.release import RELEASE

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


def pages_with(language):
    """The one with a planted bug has a test of its own."""
    return [page for page in PAGES if blocks(page, language) and page != "property-tests.md"]


def run(line, folder):
    return run_module(shlex.split(re.sub(r" +#.*", "", line)), folder)


@pytest.fixture
def project(tmp_path):
    """What the manual calls script.py, and its tests."""
    (tmp_path / "tests").mkdir()
    for name in ("script.py", "tests/test_script.py"):
        shutil.copy(EXAMPLES / "script.py", tmp_path / name)
    return tmp_path


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_hold(page, tmp_path):
    for example in blocks(page, "python"):
        assert "assert" in example
        (path := tmp_path / "example.py").write_text(example)
        runpy.run_path(str(path))


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands_work(page, project):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    for line in (line for line in lines if line.startswith(("emu ", "pytest "))):
        done, needs_gpu = run(line, project), re.search("#.*GPU", line)
        assert (done.returncode, "GPU" in done.stderr) == (2, True) if needs_gpu else done.returncode == 0, done


@pytest.mark.skipif(RELEASE < (3, 9), reason="the manual shows what 3.9 compiles")
@pytest.mark.parametrize("page", pages_with("console"))
def test_output_is_as_shown(page):
    """`...` stands for any text."""
    for block in blocks(page, "console"):
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            done = run(line, EXAMPLES)
            output = (done.stdout + done.stderr).replace(f"{EXAMPLES}/", "")
            assert doctest.OutputChecker().check_output(f"...{shown}...", output, doctest.ELLIPSIS), output


def test_the_workflows_test_step_passes(project):
    (workflow,) = blocks("ci.md", "yaml")
    job = yaml.safe_load(workflow)["jobs"]["test"]
    line = job["steps"][-1]["run"].replace("${{ matrix.target }}", job["strategy"]["matrix"]["target"][0])
    assert "1 passed" in run(line, project).stdout


def test_hypothesis_finds_and_shrinks_the_planted_bug(tmp_path):
    (example,), (shown,) = blocks("property-tests.md", "python"), blocks("property-tests.md", "text")
    assert example == (EXAMPLES / "test_quantize.py").read_text()
    (tmp_path / "test_quantize.py").write_text(example)
    output = run("pytest", tmp_path).stdout
    assert "1 failed, 1 passed" in output and "FAILED test_quantize.py::test_through_half" in output
    for line in shown.splitlines():
        assert line in output


def test_the_api_page_names_all_that_is_public():
    sections = re.findall(r"^## `(.*)`\n((?:(?!## ).*\n)*)", PAGES["api.md"].read_text(), re.MULTILINE)
    assert len(sections) == 6
    for module, text in sections:
        assert not [name for name in importlib.import_module(module).__all__ if not re.search(rf"\b{name}\b", text)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub("```.*?```", "", PAGES[page].read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_command_and_option_has_help():
    commands = [main, *main.commands.values(), *main.commands["layout"].commands.values()]
    options = [option for command in commands for option in command.params if isinstance(option, click.Option)]
    assert all(item.help for item in (*commands, *options))
    assert not [command.name for command in commands if command.get_short_help_str(60).endswith("...")]
