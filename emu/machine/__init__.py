"""Runs the code of any instruction set, which it knows only through `emu.isa.interface`.

Other folders make an `Executable`, describe a launch of it as a `Dispatch`, and start a `Run` with their observers.
"""
