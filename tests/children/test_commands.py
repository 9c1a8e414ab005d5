"""What the commands make of their children."""

import json
import subprocess
import sys

import pytest

from emu.children.parent import Children
from emu.profile.tally import Tally

FORK = """
faulty.launch("own", programs=1)
if not os.fork():
    faulty.launch("forked", {})
    sys.exit()
os.wait()
"""


def test_sound_children_pass(emu_on):
    done = emu_on("run --check hint", FORK.format("programs=1"))
    assert done.returncode == 0 and "child" not in done.stderr, done.stderr


def test_one_finding_in_several_processes_is_folded(emu_on, tmp_path):
    script = "for _ in range(2): os.fork() or (faulty.launch('same'), os._exit(0)); os.wait()\nfaulty.launch('same')"
    done = emu_on("run --check hint --report report.json", script)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (done.returncode, [finding["count"] for finding in report["findings"]]) == (1, [3])
    assert report["kernels"]["same"]["launches"] == 3


def test_a_childs_fault_is_its_own_and_is_mentioned(emu_on):
    done = emu_on(
        "run", FORK.format("length=60").replace("os.wait()", "print(os.waitstatus_to_exitcode(os.wait()[1]))")
    )
    assert (done.returncode, done.stdout) == (0, "1\n") and "emu: KernelFault" in done.stderr
    assert "emu: a launch in a child process was stopped: kernel forked: store" in done.stderr


def test_diff_fails_for_what_it_could_not_compare(emu_on):
    done = emu_on("diff --b gfx950 --json", FORK.format("programs=1"))
    notice = "1 launch in a child process is left out of the comparison"
    assert done.returncode == 1 and notice in done.stderr and notice in json.loads(done.stdout)["error"]


def test_record_fails_for_what_it_left_out_and_keeps_the_rest_whole(emu_on, tmp_path):
    from emu.golden.recording.archive import Recording

    done = emu_on("record --target gfx942 -o out", FORK.format("programs=1") + "faulty.launch('later', programs=1)")
    assert done.returncode == 1 and "1 launch in a child process is left out of the recording" in done.stderr
    with Recording(tmp_path / "out") as recording:
        assert [launch.kernel.name for launch in recording] == ["own", "later"]


def test_explain_says_what_it_left_out(emu_on):
    done = emu_on("layout explain --check hint", FORK.format("programs=2"))
    assert done.returncode == 1 and "left out of the list" in done.stderr and "emu: hint: kernel forked" in done.stderr


@pytest.mark.slow
def test_a_child_with_a_device_of_its_own_keeps_its_findings(emu_on, tmp_path):
    script = """
    own = "import emu\\nwith emu.device('gfx90a', check='hint'): import faulty; print(faulty.launch('opened'))"
    subprocess.run([sys.executable, "-c", own])
    nested = "-m emu run --target gfx1100 --check hint faulty.py nested"
    print(subprocess.run([sys.executable, *nested.split()]).returncode)
    """
    done = emu_on("run --check hint --report report.json", script)
    assert (done.returncode, done.stdout.split()) == (0, ["gfx90a", "gfx1100", "1"]), done.stderr
    assert "FindingWarning: hint: kernel opened" in done.stderr and done.stderr.count("emu: hint: kernel nested") == 1
    kernels = json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert {name: kernel["launches"] for name, kernel in kernels.items()} == {"opened": 1, "nested": 1}


@pytest.mark.slow
def test_a_child_that_outlives_its_parent_keeps_the_device_and_prints_its_finding(emu_on, tmp_path):
    with Children(Tally()) as children, children.device(target="gfx950", check="hint"):
        command = [sys.executable, "-c", "input(); import faulty; print(faulty.launch('orphan'))"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = subprocess.Popen(command, cwd=tmp_path, text=True, **pipes)
    printed, errors = child.communicate("\n")
    assert (child.returncode, printed) == (0, "gfx950\n") and "emu: hint: kernel orphan" in errors
    [notice] = children.notices
    assert "still running" in notice
