"""However a child starts and ends, it has the parent's device, and what it launches and finds is reported once."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import run_module

SCRIPTS = Path(__file__).parent / "scripts"
FORKED = "own fork_process fork_pool fork_executor fork_exit fork_sys_exit fork_killed fork_after_threads loader"
LEFT_RUNNING = "released_at_exit never_joined never_awaited late_thread"
SPAWNED = "spawn_pool forkserver_executor torch_spawn"
# Each takes seconds to import torch. tests/children/test_environment.py has all the ways, with light children.
STARTED = "grandchild imported_on_a_thread"


@pytest.mark.slow
@pytest.mark.parametrize(
    "ways",
    [FORKED, LEFT_RUNNING, SPAWNED, STARTED],
    ids=["forked", "left running", "spawned", "started"],
)
def test_each_child_is_reported_once(ways, tmp_path):
    ways, path = ways.split(), tmp_path / "report.json"
    words = ["emu", "run", "--target", "gfx950", "--check", "hint", "--report", str(path), "ways.py", *ways]
    if "never_joined" in ways:  # these depend on how Python itself ends
        done = subprocess.run([sys.executable, "-m", *words], cwd=SCRIPTS, capture_output=True, text=True)
    else:
        done = run_module(words, SCRIPTS)
    assert (done.returncode, done.stdout.split()) == (1, ["gfx950"] * len(ways)), done.stderr
    report = json.loads(path.read_text())
    assert report["error"] is None and "Traceback" not in done.stderr and "a child process" not in done.stderr
    assert {name: kernel["launches"] for name, kernel in report["kernels"].items()} == dict.fromkeys(ways, 1)
    assert sorted((finding["kernel"], finding["count"]) for finding in report["findings"]) == [
        (way, 1) for way in sorted(ways)
    ]
    texts = {site["chain"][0]["text"] for finding in report["findings"] for site in finding["sites"]}
    assert texts == {"tl.assume(tl.program_id(0) < 1)"}
    [instructions] = {kernel["instructions"] for kernel in report["kernels"].values()}
    assert done.stderr.count("instructions run:") == 1 and f" {instructions * len(ways):,} exact" in done.stderr
    assert done.stderr.count("emu: hint:") == len(ways)


@pytest.mark.slow
def test_a_spawned_child_shares_the_tensors_that_it_is_given_and_sends(emu_on):
    script = """
        import torch, torch.multiprocessing

        def work(given, queue, is_received):
            queue.put(given.add_(5) * 2)
            is_received.wait()

        if __name__ == "__main__":
            context = torch.multiprocessing.get_context("spawn")
            given, queue, is_received = torch.ones(1, device="cuda"), context.Queue(), context.Event()
            child = context.Process(target=work, args=(given, queue, is_received))
            child.start()
            sent = queue.get(timeout=300)
            is_received.set()
            child.join()
            print(given.item(), sent.item(), sent.device)
    """
    assert emu_on("run", script).stdout.split() == ["6.0", "12.0", "cuda:0"]
