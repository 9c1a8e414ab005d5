"""Turns a kernel's text into an executable. Reading and decoding it are done once, and kept on disk."""

from collections.abc import Callable

from emu.isa.instruction_sets import load_code
from emu.machine.decoding import decode_all
from emu.machine.executable import Executable, Intent
from emu.native.remembered import remembered
from emu.targets import Target


def load_executable(text: str, target: Target, read_intent: Callable[[], Intent]) -> Executable:
    key = f"{target.name} {text}"
    return Executable(
        remembered(f"code {key}", lambda: load_code(text, target)),
        read_intent=read_intent,
        decode=lambda code: remembered(f"decoding {key}", lambda: decode_all(code)),
    )
