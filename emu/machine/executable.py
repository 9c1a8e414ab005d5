"""A kernel's assembly, decoded, with the tables that the run loop reads."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from emu.errors import UnsupportedError
from emu.isa.amdgcn.decode import Instruction, decode
from emu.isa.amdgcn.memory.copy_queue import CopyQueue
from emu.isa.amdgcn.memory.tensor_queue import TensorQueue
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.assembly import CODE_ADDRESS, INSTRUCTION_BYTES, Statement, parse_assembly
from emu.isa.amdgcn.parse.high_registers import LOW_REGISTERS, find_banks
from emu.isa.amdgcn.parse.syntax import Operand, registers_in
from emu.isa.amdgcn.reader import Context
from emu.isa.source import SourceLine, moved_chain
from emu.machine.executors.handlers import ROW_WORDS, compile_handler, declining_handler
from emu.machine.executors.tables import HandlerTables
from emu.machine.observers.logging_wave import is_observed
from emu.native.compiler import Compiler, host_compiler
from emu.targets import Feature, Target

_QUEUED_COPY = re.compile(r"_load_lds_|\blds\b|_async_")


class Executable:
    """What cannot be decoded is an error once a wave reaches it, and handlers are compiled on first use."""

    def __init__(self, text: str, target: Target, compiler: Compiler | None = None) -> None:
        self.target = target
        self.compiler = compiler or host_compiler()
        self.assembly = parse_assembly(text)
        self.name = str(self.assembly.metadata.get(".name", "kernel"))
        self.statements = self.assembly.statements
        self._context = self._lay_out_registers()
        self.calls_host = any(statement.operands == "sendmsg(MSG_INTERRUPT)" for statement in self.statements)
        self.first_mode = Mode.at_start(self.assembly, target)

        # One more row than statements, for a wave that runs off the end.
        self.rows = np.zeros((len(self.statements) + 1, ROW_WORDS), np.uint32)
        self.native_tables, self.observed_tables = self.new_tables(False), self.new_tables(True)
        self._decoded: dict[tuple[int, Mode], Instruction] = {}
        self._form_numbers: dict[str, int] = {}
        self.orders_workgroups = False
        self._forms = np.array([self._fill_row(index) for index in range(len(self.rows))])

    def new_tables(self, observes: bool, stepped: Iterable[int] = ()) -> HandlerTables:
        """The `stepped` statements are always left to Python."""
        marks = np.zeros(len(self.rows), bool)
        marks[list(stepped)] = True
        return HandlerTables(marks, declining_handler(self.compiler), observes)

    def _lay_out_registers(self) -> Context:
        """Vector registers, then accumulation registers, then the hidden ones of the queues."""
        used = {"v": 1, "a": 0, "s": 0}
        for operands in {statement.operands for statement in self.statements}:
            for operand in registers_in(operands):
                used[operand.bank] = max(used[operand.bank], operand.index + operand.count)
        banks = find_banks(self.assembly) if self.target.has(Feature.GFX1250) else []
        used["v"] += LOW_REGISTERS * max((max(setting) for setting in set(banks) if setting), default=0)
        self.first_accumulator, self.visible_registers = used["v"], used["v"] + used["a"]
        has_copies = any(_QUEUED_COPY.search(str(statement)) for statement in self.statements)
        has_tensors = any(statement.mnemonic.startswith("tensor_") for statement in self.statements)
        after_copies = self.visible_registers + CopyQueue.register_count() * has_copies
        self.vector_registers = after_copies + TensorQueue.register_count() * has_tensors
        queues = self.visible_registers * has_copies, after_copies * has_tensors
        return Context(self.assembly, self.target, used["v"], *queues, banks)

    def _fill_row(self, index: int) -> int:
        """Returns a number that statements of equal form share. Only that is kept: kernels can be very long."""
        try:
            instruction = decode(self._context, index, self.first_mode)
        except UnsupportedError:
            return -1 - index
        self._write_row(index, instruction)
        self.orders_workgroups |= instruction.orders_workgroups
        return self._form_numbers.setdefault(instruction.form, len(self._form_numbers))

    def _write_row(self, index: int, instruction: Instruction) -> None:
        self.rows[index, : 1 + len(instruction.fields)] = (instruction.cost, *instruction.fields)

    def instruction(self, index: int, mode: Mode) -> Instruction:
        if (index, mode) not in self._decoded:
            self._decoded[index, mode] = decode(self._context, index, mode)
        return self._decoded[index, mode]

    def operands(self, index: int) -> tuple[Operand, ...]:
        """The registers that a statement names. None if it cannot be decoded."""
        try:
            return decode(self._context, index, self.first_mode).operands
        except UnsupportedError:
            return ()

    def install_handler(self, tables: HandlerTables, index: int, mode: Mode) -> bool:
        """For every statement of the same form, under this MODE. False if it is there already, or not wanted."""
        if not tables.lacks(index, mode):
            return False
        instruction = self.instruction(index, mode)
        # Fields do not depend on MODE, but whether the statement decodes at all may.
        self._write_row(index, instruction)
        observes = tables.observes and is_observed(self.statements[index].mnemonic)
        handler = compile_handler(self.compiler, instruction, self.target.wave_size, observes)
        tables.install(self._forms == self._forms[index], mode, handler)
        return True

    def move_source(self, path: str) -> None:
        """Triton's cache ignores paths, so the assembly may name another file that once held the same kernel."""
        start = (self.assembly.symbols.get(self.name, CODE_ADDRESS) - CODE_ADDRESS) // INSTRUCTION_BYTES
        old = next((statement.chain[-1].path for statement in self.statements[start:] if statement.chain), path)
        if old != path:
            self.statements[:] = [replace(item, chain=moved_chain(item.chain, old, path)) for item in self.statements]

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
            result, *inputs = registers_in(candidate.operands) or [Operand()]
            if any(result.overlaps(register) for register in wanted):
                if candidate.chain:
                    return candidate.chain
                wanted = inputs
        return next((candidate.chain for candidate in earlier if candidate.chain), ())
