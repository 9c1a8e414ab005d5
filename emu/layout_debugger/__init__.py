"""Shows where elements live, and what layout conversions and LDS accesses really do."""

from emu.layout_debugger.breakpoints import Wave, break_at
from emu.layout_debugger.conversion import Conversion, convert
from emu.layout_debugger.explanation import Explanation, explain
from emu.layout_debugger.reading import show, show_operand
from emu.layout_debugger.tables import RegisterLayout, SharedLayout

__all__ = [
    "Conversion",
    "Explanation",
    "RegisterLayout",
    "SharedLayout",
    "Wave",
    "break_at",
    "convert",
    "explain",
    "show",
    "show_operand",
]
