"""Where elements live: in the registers of matrix instructions, and in the banks of shared memory.

The names in `__all__` are public.
"""

from emu.layouts.amd.matrix import OperandLayout, matrix_operand

__all__ = ["OperandLayout", "matrix_operand"]
