import json
import os
import pty
import subprocess
import sys

import pytest
from click.testing import CliRunner

from emu.cli.main import main
from tests.support.layouts import COLUMNS, ROWS, swizzled


def layout(*arguments, **options):
    return CliRunner().invoke(main, ["layout", *map(str, arguments)], catch_exceptions=False, **options)


def test_show_as_json_from_standard_input():
    facts = json.loads(layout("show", "-", "--shape", "32x32", "--json", input=f"#rows = {ROWS}\n").stdout)
    assert [facts[name][3][5] for name in ("wave", "lane", "register")] == [1, 37, 0]
    assert facts["elements"][1][37][0] == [3, 5]


def test_show_a_matrix_instruction(tmp_path):
    done = layout("show", "v_wmma_f32_16x16x16_f16", "--target", "gfx1100", "--json", "--html", tmp_path / "page.html")
    operands = json.loads(done.stdout)["operands"]
    assert {name: item["copies"] for name, item in operands.items()} == {"A": 2, "B": 2, "D": 1}
    assert "operand B of v_wmma_f32_16x16x16_f16" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_is_only_for_a_terminal_that_wants_it(no_color):
    arguments, (ours, theirs) = ["show", swizzled(), "--shape", "2x4", "--view", "tile"], pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "emu", "layout", *arguments], stdout=theirs, env=os.environ | {"NO_COLOR": no_color}
    )
    shown = os.read(ours, 1 << 16).decode()
    assert " 7:7" in shown and ("\x1b[" in shown) != bool(no_color) and "\x1b" not in layout(*arguments).stdout


def test_convert_exits_with_1_for_an_edit_that_misplaces(tmp_path):
    arguments, path = ["convert", ROWS, COLUMNS, "--shape", "32x32", "--json"], tmp_path / "conversion.s"
    done = layout(*arguments, "--element", "3,5", "--save-assembly", path)
    facts = json.loads(done.stdout)
    assert (done.exit_code, facts["verified"], facts["moves"], facts["barriers"]) == (0, True, "waves", 1)
    assert facts["element"]["to"] == [{"wave": 2, "lane": 35, "register": 0}]
    path.write_text(path.read_text().replace("\tds_write", "\t; ds_write", 1))
    done = layout(*arguments, "--assembly", path)
    assert (done.exit_code, json.loads(done.stdout)["verified"]) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", ROWS[:-2], "--shape", "32x32"], "closing"),
        (["show", ROWS, "--shape", "32x32", "--element", "32,0"], "no element [32, 0]"),
        (["show", "v_mfma_f32_3x3x3_f16"], "no target has"),
        (["show", ROWS, "--shape", "32x32", "--html", "/no/such/folder/page.html"], "cannot write"),
        (["convert", ROWS, COLUMNS, "--shape", "32x32", "--target", "gfx1100"], "wave size of 32"),
        (["explain", "--target", "sm90", "script.py"], "AMD"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, cause):
    done = layout(*arguments)
    assert done.exit_code == 2 and cause in done.stderr
