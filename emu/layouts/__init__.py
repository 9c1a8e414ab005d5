"""Where elements live."""

from emu.layouts.amd.matrix import OperandLayout, matrix_operand

__all__ = ["OperandLayout", "matrix_operand"]
