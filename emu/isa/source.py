"""Leads `.loc` directives back to the user's lines of Python."""

import linecache
import os
import re
from dataclasses import dataclass
from functools import lru_cache

_FRAME = re.compile(r"(?:^|@\[)\s*([^@]+?):(\d+)(?::\d+)?\s*(?=@\[|\]|$)")
_TRITON_LIBRARY = re.compile(r"[/\\]triton[/\\](language|experimental|tools)[/\\]")


@dataclass(frozen=True)
class SourceLine:
    path: str
    number: int

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).strip()


@lru_cache(maxsize=4096)
def call_chain(path: str, number: int, comment: str, files: tuple[str, ...]) -> tuple[SourceLine, ...]:
    """The user's frames of one `.loc`, innermost first.

    The directive names the innermost frame only. Its comment lists the callers, often without their folders.
    """
    frames = [SourceLine(path, number)]
    for name, line in _FRAME.findall(comment)[1 if path else 0 :]:
        # A user's file may share its name with one of Triton's; the kernel's own file comes first.
        known = next((file for file in files if os.path.basename(file) == name), name)
        frames.append(SourceLine(known, int(line)))
    return tuple(frame for frame in frames if frame.number and not _is_tritons(frame.path, files))


@lru_cache(maxsize=4096)
def moved_chain(chain: tuple[SourceLine, ...], old: str, new: str) -> tuple[SourceLine, ...]:
    """The kernel's file is now `new`. Other files follow it, where they exist in the same relative place."""

    def moved(path: str) -> str:
        beside = os.path.normpath(
            os.path.join(os.path.dirname(new), os.path.relpath(path, os.path.dirname(old) or "."))
        )
        return new if path == old else beside if os.path.isfile(beside) else path

    return tuple(SourceLine(moved(frame.path), frame.number) for frame in chain)


def is_in_triton(path: str) -> bool:
    return bool(_TRITON_LIBRARY.search(path))


def _is_tritons(path: str, files: tuple[str, ...]) -> bool:
    if os.sep in path:
        return is_in_triton(path)
    # Files that only ever call others are missing from the table.
    return path in ("standard.py", "random.py", "core.py", "_standard.py") and path not in files
