"""What a thread's stack says about charging its time to a case, and about raising an exception in it."""

import sys
from collections.abc import Iterator
from types import FrameType

# Importing, compiling the emulator's own code and hashing Triton's are done once for all cases. `bdb` is a debugger.
_UNCHARGED_MODULES = frozenset(
    {
        "importlib._bootstrap",
        "_frozen_importlib",
        "emu.native.compiler",
        "emu.runtime.triton.cache_key",
        "numba.core.dispatcher",
        "bdb",
    }
)
_TIDYING_FUNCTIONS = frozenset({"__exit__", "__del__", "tearDown", "doCleanups"})
# These keep state that later cases use, and an exception between any two lines could leave it half changed.
_DELICATE_PACKAGES = frozenset({"emu", "torch", "triton", "_pytest", "pluggy", "hypothesis"})
# These work for whoever calls them.
_SERVING_PACKAGES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "rich"}


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """As far as the hook that runs the case."""
    while frame and _module(frame) != "_pytest.runner":
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_uncharged(innermost: FrameType) -> bool:
    for frame in _outwards(innermost):
        if _module(frame) in _UNCHARGED_MODULES:
            return True
        # A script that launches kernels as it is imported is the case's own work.
        if _module(frame) == "emu.runtime.launch.stream":
            break
    return False


def is_tidying(innermost: FrameType) -> bool:
    return any(frame.f_code.co_name in _TIDYING_FUNCTIONS for frame in _outwards(innermost))


def is_in_the_suites_code(innermost: FrameType | None) -> bool:
    """Then an exception does no more harm than any other failure of the case."""
    for frame in _outwards(innermost):
        package = _module(frame).partition(".")[0]
        # Generated code, which has no file, serves its caller too.
        if package not in _SERVING_PACKAGES and "__file__" in frame.f_globals:
            return package not in _DELICATE_PACKAGES
    return False
