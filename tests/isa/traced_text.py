"""The LLVM text of an instruction's handlers, without compiling it."""

from emu.isa.amdgcn.registers import SCALAR_WORDS
from emu.machine.executors.handlers import compile_handler
from emu.native.function import Function


class _Printer:
    """Stands in for the compiler, and has no cache."""

    def address(self, key, parameter_count, trace):
        function = Function("handler", parameter_count)
        trace(function)
        return function.module_text()


def traced_text(instruction, target):
    """Some facts, such as the role of an access, show only in the handler that writes the log."""
    variants = (False, True) if instruction.declaration.is_observed else (False,)
    return [compile_handler(_Printer(), instruction, target.wave_size, SCALAR_WORDS, observes) for observes in variants]
