"""What the rules need to know of a statement. A set of registers is an integer, with a bit for each half of one."""

import re
from collections.abc import Iterable
from functools import cached_property

from emu.isa.amdgcn import registers
from emu.isa.amdgcn.parse.syntax import parse_operand, split_tokens
from emu.isa.amdgcn.registry import without_encoding
from emu.isa.interface import Instruction, Kind, Registers, Statement

_FIRST_BITS = {"s": 0, "a": 2 * 256, "v": 2 * 512}
_SPECIAL_NAMES = {
    **dict.fromkeys((registers.VCC, registers.VCC + 1), "vcc"),
    **dict.fromkeys((registers.EXEC, registers.EXEC + 1), "exec"),
    registers.M0: "m0",
    registers.MODE: "MODE",
    registers.ZERO: "",
}
_VECTOR_MEMORY = ("buffer_", "tbuffer_", "global_", "flat_", "scratch_", "cluster_")
_SCALAR_MEMORY = ("s_load_", "s_buffer_", "s_prefetch_")
# CDNA3 manual, table 12, and what later generations added.
_TRANSCENDENTAL = re.compile(r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_")
_DPP_CONTROL = re.compile(r"\b(quad_perm|row_[a-z_]+|wave_[a-z]+|dpp8)\b")


def set_of(runs: Iterable[Registers]) -> int:
    bits = 0
    for run in runs:
        halves = {"l": 0b01, "h": 0b10}.get(run.half) or (1 << (2 * run.length)) - 1
        bits |= halves << (_FIRST_BITS[run.file] + 2 * run.first)
    return bits


def _scalars(first: int, length: int = 1) -> int:
    return set_of([Registers("s", first, length)])


SGPRS = _scalars(0, registers.SGPR_COUNT)
VCC = _scalars(registers.VCC, 2)
EXEC = _scalars(registers.EXEC, 2)
M0 = _scalars(registers.M0)
MODE = _scalars(registers.MODE)
SCALARS = SGPRS | VCC | EXEC | M0
VECTORS = -1 << _FIRST_BITS["a"]
# For a rule that holds whichever registers the two instructions use.
ANY_REGISTER = _scalars(registers.ZERO)


def name_of_first(bits: int) -> str:
    """The lowest register of a set."""
    bit = (bits & -bits).bit_length() - 1
    file = max((file for file, first in _FIRST_BITS.items() if first <= bit), key=_FIRST_BITS.__getitem__)
    number = (bit - _FIRST_BITS[file]) // 2
    return _SPECIAL_NAMES.get(number, f"s{number}") if file == "s" else f"{file}{number}"


class Step:
    """A statement that ran."""

    def __init__(self, statement: Statement, instruction: Instruction, is_inline: bool) -> None:
        name = self.name = without_encoding(statement.mnemonic)
        self.text, self.instruction, self.is_inline = statement.operands, instruction, is_inline
        self.reads, self.writes = set_of(instruction.reads), set_of(instruction.writes)
        self.is_valu = name.startswith("v_")
        self.is_matrix = instruction.declaration.kind is Kind.MATRIX
        self.is_plain_valu = self.is_valu and not self.is_matrix
        self.is_transcendental = bool(_TRANSCENDENTAL.match(name))
        self.is_scalar_memory = name.startswith(_SCALAR_MEMORY)
        self.is_salu = name.startswith("s_") and not self.is_scalar_memory
        self.is_vmem, self.is_lds = name.startswith(_VECTOR_MEMORY), name.startswith("ds_")
        self.is_memory = self.is_vmem or self.is_lds
        self.is_call = name.startswith("s_swap")
        # On RDNA4: the aligned pairs of scalar registers that a VALU instruction may have read so far.
        self.pairs_read = 0

    @cached_property
    def operands(self) -> tuple[int, ...]:
        """The registers of each, in the order of the text. A constant has none."""
        named = (run for run in self.instruction.registers if run.is_named)
        parsed = filter(None, map(parse_operand, split_tokens(self.text)))
        return tuple(set_of([next(named)]) if operand.file and not operand.is_null else 0 for operand in parsed)

    @cached_property
    def named_reads(self) -> int:
        return set_of(run for run in self.instruction.reads if run.is_named)

    @cached_property
    def is_dpp(self) -> bool:
        return self.is_valu and bool(_DPP_CONTROL.search(self.text))

    def modifier(self, name: str) -> str:
        """Its value, or nothing."""
        match = re.search(rf"\b{name}:(\[[^\]]*\]|\w+)", self.text)
        return match[1] if match else ""

    def flags(self, name: str) -> list[bool]:
        """Of a list such as `op_sel:[0,1]`."""
        return [digit == "1" for digit in re.findall(r"\d", self.modifier(name))]


def valu_writes(step: Step) -> int:
    return step.writes if step.is_valu else 0


def valu_reads(step: Step) -> int:
    return step.reads if step.is_valu else 0


def valu_vector_writes(step: Step) -> int:
    return step.writes & VECTORS if step.is_valu else 0


def plain_valu_writes(step: Step) -> int:
    return step.writes if step.is_plain_valu else 0


def load_writes(step: Step) -> int:
    return step.writes if step.is_memory else 0


def memory_reads(step: Step) -> int:
    return step.reads & VECTORS if step.is_memory else 0


def transcendental_result(step: Step) -> int:
    return step.writes if step.is_transcendental else 0


def matrix_result(step: Step) -> int:
    return step.writes if step.is_matrix else 0


def matrix_factors(step: Step) -> int:
    """A and B, and the index of a sparse instruction."""
    if not step.is_matrix:
        return 0
    _, a, b, third, *_ = step.operands
    return a | b | (third if is_sparse(step) else 0)


def is_sparse(step: Step) -> bool:
    return step.name.startswith(("v_smfmac", "v_swmmac"))


def permlane_exec(step: Step) -> int:
    return EXEC if step.name.startswith("v_permlane") else 0


def set_mode(step: Step) -> int:
    return MODE if step.name.startswith("s_setreg") and names_mode(step) else 0


def names_mode(step: Step) -> bool:
    return bool(re.search(r"hwreg\((HW_REG_(WAVE_)?MODE|1)\b", step.text))
