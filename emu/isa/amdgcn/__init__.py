"""AMD's instruction set: its text, registers, calling convention and instructions.

Only `emu.isa.instruction_sets` imports it. Everything else goes through `emu.isa.interface`.
"""
