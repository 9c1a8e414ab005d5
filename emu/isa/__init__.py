"""The instruction sets: what each instruction means.

Other folders use `interface.py`, and get a target's set from `instruction_sets.py`. The tl engine also uses `matrix/`.
The names in `__all__`, which are the matrix units' arithmetic, are public.
"""

from emu.isa.matrix.tiles import MatrixInstruction, matrix_instructions, mma

__all__ = ["MatrixInstruction", "matrix_instructions", "mma"]
