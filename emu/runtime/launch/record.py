"""What is kept of a finished launch."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emu.checks.findings import Finding
from emu.isa.amdgcn.decode import definition_of
from emu.isa.fidelity import Fidelity
from emu.isa.source import SourceLine
from emu.machine.dispatch import Dispatch
from emu.machine.executable import Executable
from emu.machine.scheduler import Counts
from emu.tl_interpreter.launch import Call
from emu.tl_interpreter.program import Operations


class Executions(NamedTuple):
    line: SourceLine | None
    name: str
    fidelity: Fidelity
    times: int


class LaunchRecord(ABC):
    """Holds no tensors, and works out its figures only when asked."""

    engine: str

    def __init__(self, kernel: str, target: str, grid: tuple[int, int, int]) -> None:
        self.kernel, self.target, self.grid = kernel, target, grid
        self.findings: tuple[Finding, ...] = ()

    @abstractmethod
    def _rows(self) -> Iterator[Executions]: ...

    @abstractmethod
    def _repeats(self, other: "LaunchRecord") -> bool: ...

    def __repr__(self) -> str:
        return f"<launch of {self.kernel}{list(self.grid)} on {self.target}: {self.instructions:,} instructions>"

    @property
    def instructions(self) -> int:
        """Executed by all waves together."""
        return sum(row.times for row in self._rows())

    @property
    def counts(self) -> dict[str, int]:
        """Executions of each instruction, the commonest first."""
        totals: Counter[str] = Counter()
        for row in self._rows():
            totals[row.name] += row.times
        return dict(totals.most_common())

    @property
    def fidelity(self) -> dict[str, dict[str, str]]:
        """For each kind that ran ("exact", "approximate", "unverified"): its instructions, with a bound or doubt."""
        kinds: dict[str, dict[str, str]] = {}
        for row in sorted(self._rows(), key=lambda row: row.name):
            kinds.setdefault(row.fidelity.kind, {})[row.name] = row.fidelity.note
        return kinds


def executed_rows(executable: Executable, counts: Counts) -> Iterator[Executions]:
    for index in np.flatnonzero(counts):
        statement = executable.statements[index]
        definition = definition_of(statement.mnemonic, executable.target)
        yield Executions(next(iter(statement.chain), None), definition.name, definition.fidelity, int(counts[index]))


class ExecutedLaunch(LaunchRecord):
    engine = "isa"

    def __init__(self, dispatch: Dispatch, executions: Counts) -> None:
        super().__init__(dispatch.name, dispatch.executable.target.name, dispatch.grid)
        self._executable, self._executions = dispatch.executable, executions

    def _rows(self) -> Iterator[Executions]:
        return executed_rows(self._executable, self._executions)

    def _repeats(self, other: LaunchRecord) -> bool:
        if not isinstance(other, ExecutedLaunch) or (self._executable, self.grid) != (other._executable, other.grid):
            return False
        return self.findings == other.findings and bool((self._executions == other._executions).all())


class InterpretedLaunch(LaunchRecord):
    engine = "tl"

    def __init__(self, call: Call, operations: Operations) -> None:
        super().__init__(call.name, call.target.name, call.grid)
        self._operations = operations

    def _rows(self) -> Iterator[Executions]:
        return (Executions(*key, times) for key, times in self._operations.items())

    def _repeats(self, other: LaunchRecord) -> bool:
        return isinstance(other, InterpretedLaunch) and vars(self) == vars(other)
