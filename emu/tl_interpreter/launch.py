"""Runs a launch on this engine."""

import bdb
import io
import math
import random
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emu.checks.findings import Finding
from emu.checks.tolerance.bounds import NoBound
from emu.errors import EmuError, KernelFault, UnsupportedError
from emu.isa.interface import InstructionFault
from emu.machine.dispatch import Schedule, TensorArgument
from emu.machine.executors.run_loop import SHUFFLE_WINDOW
from emu.machine.faults import describe_global_access, fault_report
from emu.machine.memory.global_memory import GlobalMemory
from emu.machine.observers.observer import Audience, Observer, Outcome
from emu.native.lanes import require_subnormals
from emu.notices import notify_once
from emu.targets import Target
from emu.tl_interpreter.accesses import ElementFault
from emu.tl_interpreter.adapter import CompilationError, CompileTimeAssertionFailure, TensorHandle, storage_of, tl
from emu.tl_interpreter.builder import Builder
from emu.tl_interpreter.debugging import show_values
from emu.tl_interpreter.language import Language, as_value
from emu.tl_interpreter.program import Grid, NeedsAssembly, Program, kernel_lines
from emu.tl_interpreter.turns import Turns


@dataclass(frozen=True)
class Packed:
    """A run-time argument: its type in a signature, and its bytes."""

    kind: str
    data: bytes
    descriptor: Any = None  # a host's TensorDescriptor, whose base is in `data`


class Call(NamedTuple):
    function: Any  # a JITFunction
    target: Target
    backend: Any
    options: Any  # the backend's
    grid: Grid
    arguments: Sequence[Any]  # for each parameter a Packed, a constant, or a tuple of such
    tensors: Sequence[TensorArgument]

    @property
    def name(self) -> str:
        return str(self.function.__name__)

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)


class Variant:
    """How a launch is interpreted. An observer that is one takes the place of the plain way."""

    is_reversed = False  # programs then start in the opposite order, within each run that a seed shuffles

    def programs(self, call: Call, order: Iterator[int]) -> Iterable[int]:
        return order

    def language(self, call: Call, program: Program) -> Language:
        builder = Builder(program, call.options, call.backend.get_codegen_implementation(call.options))
        return Language(builder, call.backend.get_module_map())


def interpret(
    call: Call, schedule: Schedule, observers: Sequence[Observer] = (), hint_findings: dict[Any, Finding] | None = None
) -> Outcome:
    """Raises NeedsAssembly with memory as it was before. With `hint_findings`, it always leaves memory so."""
    require_subnormals()
    audience = Audience(call, observers)
    memory = GlobalMemory(audience.hold, schedule.addresses, audience.watches)
    for tensor in call.tensors:
        memory.hold(tensor.allocation)
    variant = next((observer for observer in observers if isinstance(observer, Variant)), Variant())
    turns = Turns(iter(variant.programs(call, _order(call.workgroups, schedule.seed, variant.is_reversed))))
    program = Program(call.target, call.grid, memory, schedule.budget, turns.pause)
    program.findings = hint_findings
    language = variant.language(call, program)
    body, started = language.body_of(call.function), 0

    def run_program(index: int) -> None:
        nonlocal started
        started += 1
        if not program.is_debugged:
            audience.progress(started)
        row, x = divmod(index, call.grid[0])
        program.id, program.iterations = (x, row % call.grid[1], row // call.grid[1]), 0
        try:
            with np.errstate(all="ignore"):
                body(*(_argument(language, item) for item in call.arguments))
        except (NeedsAssembly, NoBound, bdb.BdbQuit):
            raise
        except Exception as error:
            is_explained = isinstance(error, InstructionFault | EmuError)
            raise _explain(error, call, program) from (None if is_explained else error)

    failure = None
    with program.patches:
        show_values(program.patches)
        if hint_findings is not None:
            program.patches.callback(program.journal.take_back)
            program.patches.enter_context(redirect_stdout(io.StringIO()))
        try:
            turns.run(run_program)
        except NeedsAssembly:
            program.journal.take_back()
            raise
        except (EmuError, CompilationError) as error:
            failure = error
    return audience.end(Outcome(program.operations, failure))


def rehearse(call: Call, schedule: Schedule, observers: Sequence[Observer], checked: str) -> list[Finding]:
    """Interprets a launch for a check, and takes its writes back. Returns its false hints."""
    found: dict[Any, Finding] = {}
    try:
        obstacle = interpret(call, schedule, observers, found).failure
    except (NeedsAssembly, UnsupportedError) as error:
        obstacle = error
    # The launch itself will report a fault.
    if obstacle and not isinstance(obstacle, KernelFault):
        notify_once(f"the {checked} of kernel {call.name} are not all checked: {obstacle}")
    return list(found.values())


def _order(count: int, seed: int, is_reversed: bool) -> Iterator[int]:
    shuffler = random.Random(seed)
    for first in range(0, count, SHUFFLE_WINDOW):
        window = range(first, min(first + SHUFFLE_WINDOW, count))
        order = shuffler.sample(window, len(window)) if seed else window
        yield from reversed(order) if is_reversed else order


def _argument(language: Language, given: Any) -> Any:
    if isinstance(given, tuple):
        return as_value(getattr(given, "_make", tuple)(_argument(language, item) for item in given))
    if not isinstance(given, Packed):
        return as_value(given)
    dtype, source = tl.str_to_ty(given.kind, None), given.descriptor
    if source is not None:
        dtype = tl.pointer_type(dtype.block_type.element_ty)
    data = np.frombuffer(given.data, storage_of(dtype))
    value = tl.tensor(TensorHandle(data, dtype.to_ir(language.builder)), dtype)
    if source is None:
        return value
    shape, strides, block = (
        [tl.constexpr(n) for n in row] for row in (source.shape, source.strides, source.block_shape)
    )
    descriptor = language.semantic.make_tensor_descriptor(value, shape, strides, block, source.padding)
    descriptor.handle.rounds_to_tf32 = getattr(source, "round_f32_to_tf32", False)
    return descriptor


def _explain(error: Exception, call: Call, program: Program) -> Exception:
    chain = list(kernel_lines(traceback.walk_tb(error.__traceback__)))[::-1]
    headline, details = str(error), [f"program id {program.id}"]
    if isinstance(error, ElementFault):
        headline, more = describe_global_access(error, call.tensors, program.memory)
        details = [f"{details[0]}, element {list(error.index)} of the tile", *more]
    if isinstance(error, InstructionFault | EmuError):
        kind = UnsupportedError if isinstance(error, UnsupportedError) else KernelFault
        return kind(fault_report(call.name, headline, chain, details))
    # The compiler would have refused the kernel here.
    is_assertion = isinstance(error, CompileTimeAssertionFailure)
    report = fault_report(call.name, headline if is_assertion else f"{type(error).__name__}: {error}", chain, [])
    return (CompileTimeAssertionFailure if is_assertion else CompilationError)(report, None)  # type: ignore[no-any-return]
