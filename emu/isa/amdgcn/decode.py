"""Turns a statement into an instruction that either executor can run."""

import re
from dataclasses import dataclass

import emu.isa.amdgcn.instructions  # noqa: F401  (fills the registry)
from emu.errors import UnsupportedError
from emu.isa.amdgcn.mode import Mode
from emu.isa.amdgcn.parse.syntax import Operand
from emu.isa.amdgcn.reader import Context, Reader
from emu.isa.amdgcn.registry import Definition, definitions_for, find_definition
from emu.isa.fidelity import FIDELITY_KINDS
from emu.isa.wave import Action
from emu.targets import Target

_ENCODING = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")


@dataclass(frozen=True)
class Instruction:
    definition: Definition
    form: str  # equal for instructions that differ in their fields alone
    fields: tuple[int, ...]
    action: Action
    cost: int
    orders_workgroups: bool
    operands: tuple[Operand, ...] = ()


def definition_of(mnemonic: str, target: Target) -> Definition:
    definition = find_definition(_ENCODING.sub("", mnemonic, count=1), target)
    if definition is None:
        raise UnsupportedError(f"unknown instruction {mnemonic} for {target.name}")
    return definition


def coverage(target: Target) -> dict[str, int]:
    """How many instructions of each fidelity a kernel for the target can use."""
    kinds = [definition.fidelity.kind for definition in definitions_for(target)]
    return {kind: kinds.count(kind) for kind in FIDELITY_KINDS}


def decode(context: Context, index: int, mode: Mode) -> Instruction:
    """Raises UnsupportedError for any mnemonic, operand or modifier without a definition."""
    statements = context.assembly.statements
    if index >= len(statements):
        raise UnsupportedError("the wave ran past the last instruction")
    definition = definition_of(statements[index].mnemonic, context.target)
    reader = Reader(context, index, mode)
    action = definition.decode(reader)
    reader.finish()
    return Instruction(
        definition,
        repr(reader.form),
        tuple(reader.fields),
        action,
        reader.cost,
        reader.orders_workgroups,
        tuple(reader.operands),
    )
