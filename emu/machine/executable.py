"""A kernel's code, decoded, with the tables that the run loop reads."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from emu.errors import UnsupportedError
from emu.isa.interface import Code, Declaration, Instruction, Kind, SourceLine, Words
from emu.machine.executors.handlers import compile_handler, declining_handler, row_of
from emu.machine.executors.tables import HandlerTables
from emu.native.compiler import Compiler, host_compiler

Counts = NDArray[np.uint64]  # how often each statement ran
Operations = Counter[tuple[SourceLine | None, Declaration]]  # the same, by line of Python


class Intent(NamedTuple):
    """What the compiler knew of a kernel, and its instructions no longer show. The sets are of lines of Python."""

    cache_hinted: frozenset[int] = frozenset()  # loads and stores that look atomic only for their cache modifier
    undeciding: frozenset[int] = frozenset()  # atomics whose result leads to no branch, mask or address
    may_poll: bool = True
    may_scatter: bool = True  # the user, and not only the compiler, picks addresses in shared memory


class Executable:
    """What cannot be decoded is an error once a wave reaches it, and handlers are compiled on first use."""

    def __init__(
        self, code: Code, compiler: Compiler | None = None, read_intent: Callable[[], Intent] = Intent
    ) -> None:
        self.read_intent = read_intent
        self.code, self.name, self.target, self.statements = code, code.name, code.target, code.statements
        self.compiler = compiler or host_compiler()
        # One more row than statements, for a wave that runs off the end.
        self.row_count = len(self.statements) + 1
        self.native_tables, self.observed_tables = self.new_tables(False), self.new_tables(True)
        self._decoded: dict[tuple[int, int], Instruction] = {}
        self._late_rows: dict[int, Words] = {}
        self._decode_all()
        self.orders_workgroups = any(declaration.orders_workgroups for declaration in self._declarations)
        self.has_copies = any(declaration.kind is Kind.COPY for declaration in self._declarations)

    def _decode_all(self) -> None:
        """Keeps only each statement's row and the number of its form, since kernels can be very long."""
        numbers: dict[str, int] = {}
        self._declarations: list[Declaration] = []  # by the number of their form
        self._forms = np.empty(self.row_count, np.int64)
        words, starts = array("I"), []
        for index in range(self.row_count):
            starts.append(len(words))
            try:
                instruction = self.code.decode(index, self.code.first_mode)
            except UnsupportedError:
                self._forms[index] = -1 - index
                words.extend(row_of(index))
                continue
            if instruction.form not in numbers:
                numbers[instruction.form] = len(numbers)
                self._declarations.append(instruction.declaration)
            self._forms[index] = numbers[instruction.form]
            words.extend(row_of(index, instruction.cost, instruction.fields))
        self._rows = np.array(words, np.uint32)
        self.row_addresses = self._rows.ctypes.data + self._rows.itemsize * np.array(starts, np.uint64)

    def new_tables(self, observes: bool, stepped: Iterable[int] = ()) -> HandlerTables:
        """The `stepped` statements are always left to Python."""
        marks = np.zeros(self.row_count, bool)
        marks[list(stepped)] = True
        return HandlerTables(marks, self.code.mode_count, declining_handler(self.compiler), observes)

    def instruction(self, index: int, mode: int) -> Instruction:
        if (index, mode) not in self._decoded:
            self._decoded[index, mode] = self.code.decode(index, mode)
        return self._decoded[index, mode]

    def describe(self, index: int) -> Instruction:
        """For what only looks at a statement. One that cannot be decoded never runs, and declares nothing."""
        try:
            return self.code.decode(index)
        except UnsupportedError:
            name = self.statements[index].mnemonic if index < len(self.statements) else ""
            return Instruction(Declaration(name), "", (), lambda wave: None)

    def declaration(self, index: int) -> Declaration:
        form = self._forms[index]
        return self._declarations[form] if form >= 0 else self.describe(index).declaration

    def select(self, is_wanted: Callable[[Declaration], bool]) -> frozenset[int]:
        return frozenset(index for index in range(len(self.statements)) if is_wanted(self.declaration(index)))

    def operations(self, counts: Counts) -> Operations:
        operations: Operations = Counter()
        for index in np.flatnonzero(counts).tolist():
            line = next(iter(self.statements[index].chain), None)
            operations[line, self.declaration(index)] += int(counts[index])
        return operations

    def install_handler(self, tables: HandlerTables, index: int, mode: int) -> bool:
        """For every statement of the same form, under this mode. False if it is there already, or not wanted."""
        if not tables.lacks(index, mode):
            return False
        instruction = self.instruction(index, mode)
        if self._forms[index] < 0:
            # Fields do not depend on the mode, but whether the statement decodes at all may.
            row = np.array(row_of(index, instruction.cost, instruction.fields), np.uint32)
            self.row_addresses[index] = self._late_rows.setdefault(index, row).ctypes.data
        sizes = self.target.wave_size, self.code.state_size.scalar_words
        handler = compile_handler(self.compiler, instruction, *sizes, tables.observes)
        tables.install(self._forms == self._forms[index], mode, handler)
        return True
