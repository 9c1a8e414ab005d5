"""What a child is handed, and what it must not notice. None of these children imports the real torch."""

import json
import multiprocessing
import os
import pickle
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from emu.children.commands import obstacle_in
from emu.children.parent import Children
from emu.patches.table import During
from emu.profile.tally import Tally
from tests.runtime.test_patches import Snapshot, listed

# Prints the target that it would take at its first import of torch.
TELL = """
import json, sys
[settings] = [finder._settings for finder in sys.meta_path if hasattr(finder, "_settings")] or [None]
print(settings and json.loads(settings)["options"]["target"])
"""
COMMAND = [sys.executable, "-c", TELL]
LINE = shlex.join(COMMAND)


def output_of(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.fixture
def children():
    with Children(Tally()) as children, children.device(target="gfx950"):
        yield children


def in_a_fork(execute):
    if not (child := os.fork()):
        try:
            execute()
        finally:
            os._exit(1)
    os.waitpid(child, 0)


STARTS = {
    "inherited": lambda: subprocess.run(COMMAND),
    "copied": lambda: subprocess.run(COMMAND, env=os.environ.copy()),
    "replaced path": lambda: subprocess.run(COMMAND, env=os.environ | {"PYTHONPATH": "elsewhere"}),
    "new": lambda: subprocess.run(COMMAND, env={}),
    "bytes": lambda: subprocess.run(COMMAND, env={b"PYTHONPATH": b"\xff"}),
    "shell": lambda: subprocess.run(LINE + " | cat", shell=True, env={"PATH": os.defpath}),
    "system": lambda: os.system(LINE),
    "posix_spawn": lambda: os.waitpid(os.posix_spawn(sys.executable, COMMAND, {}), 0),
    "posix_spawnp": lambda: os.waitpid(os.posix_spawnp(sys.executable, COMMAND, {}), 0),
    "execv": lambda: in_a_fork(lambda: os.execv(sys.executable, COMMAND)),
    "execvpe": lambda: in_a_fork(lambda: os.execvpe(sys.executable, COMMAND, {})),
    "grandchild": lambda: subprocess.run([sys.executable, "-c", f"import subprocess as s; s.run({COMMAND}, env={{}})"]),
}


@pytest.mark.parametrize("is_cleared", [False, True])
@pytest.mark.parametrize("start", STARTS)
def test_the_device_is_handed_on(children, start, is_cleared, capfd):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "EMU_PARENT") if is_cleared else ():
            patch.delenv(name)
        STARTS[start]()
    children.close()
    assert capfd.readouterr() == ("gfx950\n", "") and not children.notices


def test_an_empty_variable_keeps_the_device_from_a_child(children):
    assert output_of("-c", TELL, env=os.environ | {"EMU_PARENT": ""}) == "None"


def test_a_plain_device_is_not_handed_on(gpu):
    assert output_of("-c", TELL) == "None"


def test_the_innermost_front_end_decides_even_over_an_earlier_copy(children):
    copy = os.environ.copy()
    with children.device(target="gfx90a"):
        assert output_of("-c", TELL, env=copy) == "gfx90a"
    assert output_of("-c", TELL, env={}) == "gfx950"


def test_each_device_has_its_own_fork_server(capfd, monkeypatch):
    monkeypatch.setattr(multiprocessing.forkserver._forkserver, "_preload_modules", [])

    def target_in_a_child():
        child = multiprocessing.get_context("forkserver").Process(target=exec, args=(TELL, {}))
        child.start()
        child.join()
        return capfd.readouterr().out.strip()

    with Children(Tally()) as children, children.device(target="gfx950"):
        assert target_in_a_child() == "gfx950"
        with children.device(target="gfx90a"):
            assert target_in_a_child() == "gfx90a"
        assert target_in_a_child() == "gfx950"


@pytest.mark.parametrize("path", [None, "", "here::there"])
def test_everything_is_restored(path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if path is not None:
        monkeypatch.setenv("PYTHONPATH", path)
    before = dict(os.environ), subprocess.check_output("env | sort", shell=True)
    with Children(Tally()) as children, children.device():
        folder, kept = Path(json.loads(os.environ["EMU_PARENT"])["folder"]), os.system
        assert folder.stat().st_mode & 0o777 == 0o700
        del os.environ["EMU_PARENT"]
        os.system("true")
    kept("true")
    assert (dict(os.environ), subprocess.check_output("env | sort", shell=True)) == before and not folder.exists()


def test_what_changes_is_listed():
    expected = listed(During.FRONT_END)
    server = id(multiprocessing.forkserver._forkserver)  # not a module or a class, so no snapshot has it
    with Children(Tally()) as children:
        before = Snapshot()
        with children.passing_on():
            assert Snapshot().changes_since(before) == {(owner, name) for owner, name in expected if owner != server}
            assert pickle.loads(pickle.dumps(os.system)) is os.system
        assert not Snapshot().changes_since(before)


def test_a_child_without_torch_has_the_same_path_and_imports_next_to_nothing():
    script = "import sys; print(sys.path); print(*sys.modules)"
    path, modules = output_of("-c", script).splitlines()
    with Children(Tally()) as children, children.device():
        our_path, our_modules = output_of("-c", script).splitlines()
    more = {name.partition(".")[0] for name in set(our_modules.split()) - set(modules.split())}
    assert our_path == path and more <= {"_emu_children", "_posixsubprocess", "__future__"}


def test_looking_for_torch_does_not_import_it(children):
    script = "import importlib.util, sys; print(importlib.util.find_spec('torch').name, 'torch' in sys.modules)"
    assert output_of("-c", script) == "torch False"


@pytest.fixture
def other_python(tmp_path):
    """It has no emulator, and a torch of its own."""
    venv.create(tmp_path / "other", symlinks=True)
    [packages] = tmp_path.glob("other/lib/*/site-packages")
    (packages / "torch.py").write_text("name = 'its own torch'")
    return tmp_path / "other" / "bin" / "python"


def test_another_python_runs_as_it_would_and_the_parent_says_so(children, other_python, tmp_path):
    script = "import torch; print(torch.name, type(torch.__loader__).__name__)"
    done = subprocess.run([other_python, "-c", script], capture_output=True, text=True, env={}, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "its own torch SourceFileLoader\n", "")
    children.close()
    [notice] = children.notices
    assert str(other_python) in notice and "not installed" in notice


def test_the_users_sitecustomize_still_runs(children, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    script = TELL + "import sitecustomize; print(sitecustomize.__file__)"
    printed = output_of("-c", script, env={"PYTHONPATH": str(tmp_path)})
    assert printed.splitlines() == ["theirs", "gfx950", str(tmp_path / "sitecustomize.py")]


def test_a_python_that_cannot_be_reached_gets_one_notice(children):
    assert [output_of("-I", "-c", TELL) for _ in range(2)] == ["None", "None"]
    children.close()
    [notice] = children.notices
    assert "started with -I" in notice


@pytest.mark.parametrize(
    "line",
    [
        "python -c {}",
        "python -Ic {}",
        "python -uS -c {}",
        "python -E -c {}",
        "python -s -B -c {} -I",
        "python -W ignore::ImportWarning -X utf8 -I -c {}",
        "python -Wignore::ImportWarning -c {}",
        "PYTHONPATH=x python -c {}",
        "PYTHONPATH=x:$PYTHONPATH python -c {}",
        "PYTHONPATH=x true; python -c {}",
        "export PYTHONPATH=x && python -c {}",
        "unset PYTHONPATH; python -c {}",
        "env -u PYTHONPATH python -c {}",
        "env -i python -c {}",
        "env A=1 python -c {}",
    ],
)
def test_an_obstacle_is_seen_exactly_where_python_misses_the_device(children, line):
    line = line.replace("python", shlex.quote(sys.executable)).format(shlex.quote(TELL))
    is_missed = subprocess.check_output(line, shell=True, text=True) == "None\n"
    children.close()
    assert bool(children.notices) == is_missed


def test_other_programs_have_no_obstacle():
    assert obstacle_in(["gcc", "-I", "python", "a.c"], "/startup") is None
    assert obstacle_in(["sh", "-c", "echo 'unclosed"], "/startup") is None
