"""The LLVM text of an instruction's handlers, without compiling it."""

from emu.isa.amdgcn.registers import SCALAR_WORDS
from emu.machine.executors.handlers import handler_recipe
from emu.machine.executors.tables import Variant
from emu.machine.executors.traced_wave import WaveShape
from emu.native.function import Function


def _text(key, parameter_count, trace):
    function = Function("handler", parameter_count)
    trace(function)
    return function.module_text()


def traced_text(instruction, target):
    """Some facts, such as the role of an access, show only in the handler that writes the log."""
    variants = dict.fromkeys(variant.of(instruction.declaration) for variant in (Variant.PLAIN, Variant.LOGGED))
    shape = WaveShape(target.wave_size, SCALAR_WORDS)
    return [_text(*handler_recipe(instruction, shape, variant)) for variant in variants]
