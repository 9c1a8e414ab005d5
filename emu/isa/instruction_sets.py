"""Which instruction set each target runs. This is the only way into a vendor's folder."""

from emu.errors import UnsupportedError
from emu.isa.interface import FIDELITY_KINDS, Code, InstructionSet
from emu.targets import Target


def instruction_set_of(target: Target) -> InstructionSet:
    if not target.runs_assembly:
        raise UnsupportedError(f"the instructions of {target.name} are not emulated")
    # Imported late, since defining the instructions takes time that the tl engine need not spend.
    from emu.isa.amdgcn.code import AMDGCN

    return AMDGCN


def load_code(text: str, target: Target) -> Code:
    return instruction_set_of(target).load(text, target)


def coverage(target: Target) -> dict[str, int]:
    """How many instructions of each fidelity a kernel for the target can use."""
    fidelities = instruction_set_of(target).fidelities(target) if target.runs_assembly else {}
    kinds = [fidelity.kind for fidelity in fidelities.values()]
    return {kind: kinds.count(kind) for kind in FIDELITY_KINDS}
