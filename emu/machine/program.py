"""A kernel's assembly, decoded, with the tables that the run loop reads."""

import threading
from collections import defaultdict
from dataclasses import replace

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.assembly import Statement, parse_assembly
from emu.isa.decode import Instruction, decode
from emu.isa.mode import MODE_COUNT, Mode, mode_number
from emu.isa.reader import Context
from emu.isa.source import SourceLine
from emu.isa.syntax import registers_in
from emu.machine.handlers import ROW_WORDS, compile_handler, declining_handler
from emu.native.compiler import Compiler, host_compiler
from emu.targets import Target


class Program:
    """What cannot be decoded is an error once a wave reaches it, and handlers are compiled on first use."""

    def __init__(self, text: str, target: Target, compiler: Compiler | None = None) -> None:
        self.target = target
        self.compiler = compiler or host_compiler()
        self.assembly = parse_assembly(text)
        self.name = str(self.assembly.metadata.get(".name", "kernel"))
        self.statements = self.assembly.statements
        used = {"v": 1, "a": 0, "s": 0}
        for operands in {statement.operands for statement in self.statements}:
            for operand in registers_in(operands):
                used[operand.bank] = max(used[operand.bank], operand.index + operand.count)
        self.vector_registers = used["v"] + used["a"]
        self._context = Context(self.assembly, target, used["v"])
        self.first_mode = Mode.at_start(self.assembly)

        # One more row than statements, for a wave that runs off the end.
        self.rows = np.zeros((len(self.statements) + 1, ROW_WORDS), np.uint32)
        self._all_declining = np.full(len(self.rows), declining_handler(self.compiler), np.uint64)
        self.stepper_tables = np.full(MODE_COUNT, self._all_declining.ctypes.data, np.uint64)
        self.native_tables = self.stepper_tables.copy()
        self._variants: dict[Mode, _Variant] = {}
        self._lock = threading.Lock()

        self.instructions = self._variant(self.first_mode).instructions
        self.orders_workgroups = any(item.orders_workgroups for item in self.instructions.values())

    def instruction(self, index: int, mode: Mode) -> Instruction:
        return self._variant(mode).instructions.get(index) or decode(self._context, index, mode)

    def install_handler(self, index: int, mode: Mode) -> bool:
        """For every instruction of the same form. False if it was there already."""
        instruction, variant = self.instruction(index, mode), self._variant(mode)
        if variant.handlers[index] != self._all_declining[index]:
            return False
        handler = compile_handler(self.compiler, instruction, self.target.wave_size)
        variant.handlers[variant.by_form[instruction.form]] = handler
        return True

    def _variant(self, mode: Mode) -> "_Variant":
        with self._lock:
            if mode not in self._variants:
                variant = _Variant(self._context, mode, self._all_declining.copy())
                for index, instruction in variant.instructions.items():
                    self.rows[index, : 1 + len(instruction.fields)] = (instruction.cost, *instruction.fields)
                self._variants[mode] = variant
                self.native_tables[mode_number(mode.register)] = variant.handlers.ctypes.data
            return self._variants[mode]

    def trace_back(self, index: int) -> tuple[Statement, bool]:
        """The statement, and whether its source lines had to be inferred because the compiler merged them."""
        index = min(index, len(self.statements) - 1)
        statement = self.statements[index]
        if statement.chain:
            return statement, False
        return replace(statement, chain=self._chain_of_inputs(index)), True

    def _chain_of_inputs(self, index: int) -> tuple[SourceLine, ...]:
        """That of the last instruction to compute the address, or else of the nearest one before."""
        statement = self.statements[index]
        wanted = [operand for operand in registers_in(statement.operands) if operand.bank == "v"]
        # Data comes first in loads and in all buffer instructions.
        data_first = statement.mnemonic.startswith("buffer_") or any(
            verb in statement.mnemonic for verb in ("_load", "_read")
        )
        wanted = wanted[data_first:][:1]
        earlier = self.statements[:index][::-1]
        for candidate in earlier:
            result, *inputs = registers_in(candidate.operands) or [None]
            if result and any(result.overlaps(register) for register in wanted):
                if candidate.chain:
                    return candidate.chain
                wanted = [operand for operand in inputs if operand]
        return next((candidate.chain for candidate in earlier if candidate.chain), ())


class _Variant:
    """The program under one MODE."""

    def __init__(self, context: Context, mode: Mode, handlers: np.ndarray) -> None:
        self.handlers = handlers
        self.instructions: dict[int, Instruction] = {}
        self.by_form: defaultdict[str, list[int]] = defaultdict(list)
        for index in range(len(context.assembly.statements)):
            try:
                self.instructions[index] = decode(context, index, mode)
            except UnsupportedError:
                continue
            self.by_form[self.instructions[index].form].append(index)
