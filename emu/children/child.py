"""Turns the parent's device on in a child that was not forked, for the rest of its life."""

import atexit
import ctypes
import threading
from contextlib import ExitStack
from importlib import import_module

from emu.children.forks import keep_forks_on_one_thread
from emu.children.handover import notify_parent
from emu.children.reports import Sender
from emu.children.settings import Settings, visibility
from emu.runtime.device import _has_torch, activated
from emu.targets import Feature, Target

_until_exit = ExitStack()
_of_this_thread = threading.local()


def activate(text: str) -> None:
    settings = Settings.from_text(text)
    if settings.options is None:
        notify_parent(text, "a child process imported torch or Triton; whatever it launched on the GPU is left out")
        return
    if _is_hidden(settings.options.target, settings.visibility):
        return
    is_on_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if _has_torch() and not is_on_main_thread:
            _of_this_thread.mode = _UntilThreadEnds()
        stack.enter_context(activated(settings.options, Sender(settings.folder, settings.parent_pid)))
        stack.enter_context(keep_forks_on_one_thread())
        _until_exit.push(stack.pop_all())
    atexit.register(_until_exit.close)
    if _has_torch() and not is_on_main_thread:
        ctypes.pythonapi.Py_AddPendingCall(_enter_mode_on_main_thread, None)


def _is_hidden(target: Target, parents_visibility: dict[str, str]) -> bool:
    """What the parent had too hides only the real GPUs, as it does there."""
    for name, value in visibility().items():
        applies = name == "CUDA_VISIBLE_DEVICES" or not target.has(Feature.NVIDIA)
        # A driver reads the list up to the first entry that is neither an index nor a UUID.
        first = value.partition(",")[0].strip()
        if applies and value != parents_visibility.get(name) and not (first.isdigit() or first[:4] in ("GPU-", "MIG-")):
            return True
    return False


class _UntilThreadEnds(ExitStack):
    """torch's mode belongs to one thread, which must leave it before it ends."""

    def __init__(self) -> None:
        super().__init__()
        self.enter_context(import_module("emu.runtime.torch.mode").on_this_thread())

    def __del__(self) -> None:
        self.close()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def _enter_mode_on_main_thread(_: object) -> int:
    _until_exit.enter_context(import_module("emu.runtime.torch.mode").on_this_thread())
    return 0
