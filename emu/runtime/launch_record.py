"""What is kept of a finished launch."""

from collections import Counter

from emu.isa.decode import definition_of
from emu.machine.dispatch import Dispatch
from emu.machine.scheduler import Counts


class Launch:
    """Holds no tensors, and works out its figures only when asked."""

    def __init__(self, dispatch: Dispatch, executions: Counts) -> None:
        self.kernel = dispatch.program.name
        self.target = dispatch.program.target.name
        self.grid = dispatch.grid
        self.findings: tuple[object, ...] = ()
        self._program, self._executions = dispatch.program, executions

    def _repeats(self, other: "Launch") -> bool:
        is_same_call = (self._program, self.grid) == (other._program, other.grid)
        return is_same_call and bool((self._executions == other._executions).all())

    def __repr__(self) -> str:
        return f"<launch of {self.kernel}{list(self.grid)} on {self.target}: {self.instructions:,} instructions>"

    @property
    def instructions(self) -> int:
        """Executed by all waves together."""
        return int(self._executions.sum())

    @property
    def counts(self) -> dict[str, int]:
        """Executions of each instruction, the commonest first."""
        totals: Counter[str] = Counter()
        for statement, count in zip(self._program.statements, self._executions.tolist(), strict=False):
            if count:
                totals[definition_of(statement.mnemonic, self._program.target).name] += count
        return dict(totals.most_common())

    @property
    def fidelity(self) -> dict[str, dict[str, str]]:
        """For each kind that ran ("exact", "approximate", "unverified"): its instructions, with a bound or doubt."""
        kinds: dict[str, dict[str, str]] = {}
        for name in sorted(self.counts):
            fidelity = definition_of(name, self._program.target).fidelity
            kinds.setdefault(fidelity.kind, {})[name] = fidelity.note
        return kinds
