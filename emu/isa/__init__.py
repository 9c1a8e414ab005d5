"""The AMDGCN parser and the meaning of each instruction. The public part is the matrix unit's arithmetic."""

from emu.isa.matrix.tiles import MatrixInstruction, matrix_instructions, mma

__all__ = ["MatrixInstruction", "matrix_instructions", "mma"]
