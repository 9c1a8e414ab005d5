import json
import subprocess
import sys

import pytest

from tests.support.commands import run_module

KERNEL = """\
import sys, torch, triton, triton.language as tl

@triton.jit
def fill(out):
    tl.store(out + tl.arange(0, 64), tl.exp2(tl.load(out)))

def launch(length):
    out = torch.ones(length, device="cuda")
    fill[(1,)](out, num_warps=1)
    return out.sum().item()
"""


@pytest.fixture
def emu(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "script.py").write_text(
        "import sys, kernel\n"
        "print(__name__, sys.argv[2:], kernel.launch(int(sys.argv[1])))\n"
        "sys.exit(len(sys.argv) - 2)\n"
    )
    return lambda *args: run_module(["emu", *args], tmp_path)


@pytest.mark.parametrize("script", [["script.py"], ["-m", "script"]])
def test_script_gets_its_arguments_and_sets_the_status(emu, script, tmp_path):
    words = ["run", "--target", "gfx942", "--seed", "3", *script, "64", "--seed", "-m", "--help"]
    done = subprocess.run([sys.executable, "-m", "emu", *words], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "__main__ ['--seed', '-m', '--help'] 128.0\n")


def test_fault_is_reported_without_library_frames(emu, tmp_path):
    done = emu("run", "--report", "report.json", "script.py", "60")
    assert done.returncode == 1
    for part in ("out of bounds", "kernel.py:5", "kernel.py:9", "script.py:2"):
        assert part in done.stderr
    assert "jit.py" not in done.stderr and "Traceback" not in done.stderr
    assert "out of bounds" in json.loads((tmp_path / "report.json").read_text())["error"]


def test_report_of_a_clean_run(emu, tmp_path):
    done = emu("run", "--report", "report.json", "script.py", "64")
    assert done.returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    fill = report["kernels"]["fill"]
    assert (report["error"], fill["launches"], fill["counts"]["v_exp_f32"]) == (None, 1, 1)
    line = f"{tmp_path / 'kernel.py'}:5"
    assert {name: entry["lines"] for name, entry in fill["fidelity"]["approximate"].items()} == {"v_exp_f32": [line]}
    assert (fill["lines"][line]["memory"], fill["lines"][line]["matrix"]) == (2, 0)
    assert sum(entry["instructions"] for entry in fill["lines"].values()) == fill["instructions"]
    assert "1 approximate, 0 unverified" in done.stderr and f"at {line}" in done.stderr


def test_host_tensor_runs_with_a_warning(emu, tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL.replace('"cuda"', '"cpu"'))
    done = emu("run", "script.py", "64")
    assert "128.0" in done.stdout and "argument out is a CPU tensor" in done.stderr


def test_scripts_own_exception_keeps_its_traceback(emu):
    done = emu("run", "script.py", "many")
    assert done.returncode == 1
    assert 'script.py", line 2' in done.stderr and "ValueError" in done.stderr and "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--target", "gfx9000", "script.py"], "gfx9000"),
        (["--colour", "script.py"], "--colour"),
        (["--threads", "0", "script.py"], "threads"),
        (["--check", "spelling", "script.py"], "spelling"),
        (["--report", "no/such/folder.json", "script.py"], "folder.json"),
        (["missing.py"], "missing.py"),
        (["-m", "missing"], "missing"),
        (["-m", "json.missing"], "json.missing"),
        ([], "SCRIPT"),
    ],
)
def test_wrong_call(emu, arguments, named):
    done = emu("run", *arguments)
    assert done.returncode == 2
    assert named in done.stderr and "Traceback" not in done.stderr


def test_targets(emu):
    rows = {row["name"]: row for row in json.loads(emu("targets", "--json").stdout)}
    assert (rows["gfx942"]["wave_size"], rows["gfx1250"]["lds_bytes"]) == (64, 320 * 1024)
    assert rows["gfx950"]["exact"] > rows["gfx90a"]["exact"] > 0 and rows["gfx1250"]["unverified"] > 0
    table = emu("targets").stdout
    assert all(name in table for name in rows) and "\x1b" not in table


@pytest.fixture
def suite(pytester):
    pytester.makeconftest("import torch\nassert torch.cuda.is_available()")
    tests = "from kernel import launch\ndef test_fits(): assert launch(64) == 128\ndef test_overruns(): launch(60)\n"
    pytester.makepyfile(kernel=KERNEL, test_kernel=tests + "def test_afterwards(): assert launch(65) == 129")
    return pytester


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_pytest_plugin(suite, workers):
    result = suite.runpytest_subprocess("--emu", "gfx942", *workers)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        ["*out of bounds*", "*kernel.py:5", "instructions run: * exact, 2 approximate, 0 unverified"]
    )


def test_pytest_plugin_runs_each_test_on_each_target(suite):
    source = "import torch\ndef test_lds(): assert torch.cuda.get_device_properties().shared_memory_per_block == 65536"
    suite.makepyfile(test_kernel=source)
    result = suite.runpytest_subprocess("--emu", "gfx90a,gfx942,gfx950")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_lds?gfx950*"])


def test_pytest_plugin_names_a_wrong_target(suite):
    result = suite.runpytest_subprocess("--emu", "gfx942,gfx9000")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*unknown target 'gfx9000'*"])


def test_pytest_plugin_is_idle_without_its_option(pytester):
    pytester.makepyfile("import sys\ndef test_light(): assert not {'triton', 'torch'} & set(sys.modules)")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_formats(emu):
    summary = {row["format"]: row for row in json.loads(emu("formats", "--json").stdout)}
    assert (summary["e4m3fnuz"]["max"], summary["e2m1"]["nan"]) == (240, False)
    values = [row["value"] for row in json.loads(emu("formats", "e2m1", "--json").stdout)]
    assert values[:8] == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    rounded = {row["format"]: row for row in json.loads(emu("formats", "-470", "--json").stdout)}
    assert [rounded["e4m3fn"][key] for key in ("code", "nearest_even", "up")] == ["0xff", "nan", -448]
    assert "448.0" in emu("formats", "--saturate", "e4m3fn", "0x1p9").stdout
    wrong = emu("formats", "e9m9")
    assert wrong.returncode == 2 and "unknown format 'e9m9'" in wrong.stderr


RACY = """\
import torch, triton, triton.language as tl

@triton.jit
def claim(out):
    tl.store(out, tl.program_id(0))

def test_alone():
    claim[(1,)](torch.zeros(1, device="cuda"))

def test_together():
    for _ in range(2):
        claim[(3,)](torch.zeros(1, device="cuda"))

if __name__ == "__main__":
    test_together()
"""


def test_findings_are_folded_reported_and_fail_the_run(emu, tmp_path):
    (tmp_path / "racy.py").write_text(RACY)
    done = emu("run", "--check", "all", "--report", "report.json", "racy.py")
    report = json.loads((tmp_path / "report.json").read_text())
    assert done.returncode == 1 and done.stderr.count("emu: race:") == 1 and "racy.py:5" in done.stderr
    assert [(finding["check"], finding["count"]) for finding in report["findings"]] == [("race", 4)]
    assert "bounds" in report["checks"]["always"]


def test_a_finding_fails_only_its_own_test(pytester):
    pytester.makepyfile(RACY + "\ndef test_later():\n    test_alone()\n")
    result = pytester.runpytest_subprocess("--emu", "gfx942", "--emu-check", "race", "-rf")
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*writes of different values*", "FAILED*test_together*"])
