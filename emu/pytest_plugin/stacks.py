"""Tells from a thread's own stack whether it is safe to raise an exception in it.

Never pass another thread's frame: it can be freed while it is read, which crashes the interpreter.
"""

import sys
from collections.abc import Iterator
from types import FrameType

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


def is_in_a_debugger(innermost: FrameType | None) -> bool:
    return any(_module(frame) == "bdb" for frame in _outwards(innermost))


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
