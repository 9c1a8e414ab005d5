"""Starts a child in each of the ways that its arguments name. Each child launches once, and no status is looked at."""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import faulty
import torch

HERE = Path(__file__).parent
FAULTY = str(HERE / "faulty.py")
# All that a child needs to share the caches of the tests.
BARE = {name: value for name, value in os.environ.items() if name == "HOME" or name.endswith("_CACHE_DIR")}


def launch(way):
    assert torch.ones(1, device="cuda").is_cuda
    os.write(1, f"{faulty.launch(way)}\n".encode())  # in one piece, since some children run side by side


def python(*arguments, **options):
    subprocess.run([sys.executable, *arguments], **options)


def process(method, way):
    child = multiprocessing.get_context(method).Process(target=launch, args=(way,))
    child.start()
    return child


def pool(method, way):
    with multiprocessing.get_context(method).Pool(1) as workers:
        workers.map(launch, [way])


def executor(method, way):
    return ProcessPoolExecutor(1, multiprocessing.get_context(method)).submit(launch, way)


def fork(way, end):
    if not (child := os.fork()):
        launch(way)
        end()
    os.waitpid(child, 0)


def launch_as_rank(rank, way):
    launch(way)


def load(way):
    list(torch.utils.data.DataLoader([way], batch_size=None, num_workers=1, collate_fn=launch))


def fork_after_threads(way):
    torch.set_num_threads(2)
    large = torch.ones(1 << 22, device="cuda").exp()
    if not (child := os.fork()):
        signal.alarm(120)
        large.exp().sum()
        launch(way)
        os._exit(0)
    os.waitpid(child, 0)


def launch_once_told(way, event):
    event.wait()
    launch(way)


def released_at_exit(way):
    context = multiprocessing.get_context("fork")
    event = context.Event()
    context.Process(target=launch_once_told, args=(way, event)).start()
    atexit.register(event.set)


def grandchild(way):
    """It has a new environment, and its script is gone before the summary is written."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "gone.py")).write_text(Path(FAULTY).read_text())
        python("-c", f"import subprocess, sys; subprocess.run([sys.executable, {str(path)!r}, {way!r}], env={BARE})")


IMPORTED_ON_A_THREAD = """
import threading
thread = threading.Thread(target=__import__, args=["torch"])
thread.start()
thread.join()
import ways
ways.launch("imported_on_a_thread")
"""

WAYS = {
    "own": launch,
    "fork_process": lambda way: process("fork", way).join(),
    "fork_pool": lambda way: pool("fork", way),
    "fork_executor": lambda way: executor("fork", way).result(),
    "fork_exit": lambda way: fork(way, lambda: os._exit(0)),
    "fork_sys_exit": lambda way: fork(way, sys.exit),
    "fork_killed": lambda way: fork(way, lambda: signal.raise_signal(signal.SIGKILL)),
    "fork_after_threads": fork_after_threads,
    "loader": load,
    "released_at_exit": released_at_exit,
    "never_joined": lambda way: process("fork", way),
    "never_awaited": lambda way: executor("fork", way),
    "late_thread": lambda way: threading.Timer(0.1, launch, [way]).start(),
    "spawn_pool": lambda way: pool("spawn", way),
    "forkserver_executor": lambda way: executor("forkserver", way).result(),
    "torch_spawn": lambda way: torch.multiprocessing.spawn(launch_as_rank, (way,)),
    "grandchild": grandchild,
    "imported_on_a_thread": lambda way: python("-c", IMPORTED_ON_A_THREAD, cwd=HERE),
}

if __name__ == "__main__":
    for way in sys.argv[1:]:
        WAYS[way](way)
