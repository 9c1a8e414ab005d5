"""Wait states around matrix instructions and dot products (CDNA2 manual, 7.2; CDNA3, 7.5; CDNA4, 7.6).

Where a cell is illegible, or the manuals of two generations disagree, the number is that of LLVM's
GCNHazardRecognizer.cpp. The manuals' XDL is the unit for inputs narrower than 32 bits, and on CDNA2 for float32 too.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from emu.isa.amdgcn.generations import GFX9, GFX90A, GFX942, GFX950, Targets
from emu.isa.amdgcn.hazards.rule import WAIT_STATES, Rule
from emu.isa.amdgcn.hazards.steps import (
    ANY_REGISTER,
    EXEC,
    VECTORS,
    Step,
    is_sparse,
    load_writes,
    matrix_factors,
    matrix_result,
    memory_reads,
    plain_valu_writes,
)
from emu.isa.interface import Standing


class Unit(Enum):
    XDL = auto()
    SGEMM = auto()
    DGEMM = auto()


class Waits(NamedTuple):
    """After one matrix instruction, until its result may be..."""

    same_addend: int  # C of another, in exactly the same registers
    xdl_addend: int  # C of another in some other way, on the XDL unit
    other_addend: int  # the same, on another unit
    read: int  # read by a VALU instruction, or as a factor
    stored: int  # read by a memory instruction
    overwritten: int
    addend_overwritten: int  # and until its own C may be overwritten


# By unit and passes.
Table = dict[tuple[Unit, int], Waits]

_CDNA2: Table = {
    (Unit.XDL, 2): Waits(0, 2, 3, 5, 5, 5, 1),
    (Unit.XDL, 8): Waits(0, 8, 9, 11, 11, 11, 7),
    (Unit.XDL, 16): Waits(0, 16, 17, 19, 19, 19, 15),
    (Unit.DGEMM, 4): Waits(4, 0, 4, 6, 9, 6, 0),
    (Unit.DGEMM, 8): Waits(0, 0, 9, 11, 18, 11, 0),
}
_CDNA3: Table = {
    (Unit.XDL, 2): Waits(2, 3, 3, 5, 5, 5, 1),
    (Unit.XDL, 4): Waits(0, 5, 5, 7, 7, 7, 3),
    (Unit.XDL, 8): Waits(0, 9, 9, 11, 11, 11, 7),
    (Unit.XDL, 16): Waits(0, 17, 17, 19, 19, 19, 15),
    (Unit.SGEMM, 2): Waits(2, 0, 2, 4, 4, 4, 0),
    (Unit.SGEMM, 8): Waits(0, 0, 8, 10, 10, 10, 0),
    (Unit.SGEMM, 16): Waits(0, 0, 16, 18, 18, 18, 0),
    (Unit.DGEMM, 4): Waits(4, 0, 4, 6, 9, 6, 0),
    (Unit.DGEMM, 8): Waits(0, 0, 9, 11, 18, 11, 0),
}
_CDNA4: Table = _CDNA3 | {
    (Unit.XDL, 2): Waits(2, 4, 3, 5, 5, 5, 1),
    (Unit.XDL, 4): Waits(0, 6, 6, 8, 8, 8, 3),
    (Unit.XDL, 8): Waits(0, 10, 10, 12, 12, 12, 7),
    (Unit.XDL, 16): Waits(0, 18, 18, 20, 20, 20, 15),
    # The instruction that has 8 passes on CDNA3 has 16 here.
    (Unit.DGEMM, 8): Waits(0, 0, 17, 19, 18, 11, 0),
}
_SIDE = re.compile(r"_(\d+)x")
_FIRST_NARROW_FORMAT = 2  # cbsz and blgp count the two FP8 formats first


def _unit(table: Table, step: Step) -> Unit:
    if step.name.endswith("f64"):
        return Unit.DGEMM
    return Unit.SGEMM if table is not _CDNA2 and re.search(r"[\d_]f32$", step.name) else Unit.XDL


def _passes(table: Table, step: Step) -> int:
    """CDNA4 manual, 7.1; a pass takes four cycles."""
    side, unit = int(_SIDE.findall(step.name)[0]), _unit(table, step)
    if side == 4:
        return 4 if unit is Unit.DGEMM else 2
    has_blocks = step.instruction.writes[0].length * 64 > side * side
    formats = [int(step.modifier(name) or "0", 0) for name in ("cbsz", "blgp")]
    has_fp8 = step.name.endswith("f8f6f4") and min(formats) < _FIRST_NARROW_FORMAT
    is_slow = table is _CDNA2 or unit is not Unit.XDL or has_blocks or has_fp8
    return side // 2 if is_slow else side // 4


def _waits(table: Table, step: Step) -> Waits:
    return table[_unit(table, step), _passes(table, step)]


def _column(table: Table, name: str, first: Step, second: Step) -> int:
    return int(getattr(_waits(table, first), name))


def _addend(step: Step) -> int:
    if not step.is_matrix:
        return 0
    return step.operands[0] if is_sparse(step) else step.operands[3]


def _factors_and_scales(step: Step) -> int:
    return reduce(or_, step.operands[4:], matrix_factors(step)) if step.is_matrix else 0


def _unforwarded_waits(table: Table, first: Step, second: Step) -> int:
    waits = _waits(table, first)
    return waits.xdl_addend if _unit(table, second) is Unit.XDL else waits.other_addend


def _addend_waits(table: Table, first: Step, second: Step) -> int:
    if _addend(second) != first.writes:
        return _unforwarded_waits(table, first, second)
    is_from_float64 = _unit(table, first) is Unit.DGEMM and _unit(table, second) is not Unit.DGEMM
    return 0 if is_from_float64 else _waits(table, first).same_addend


def _change_of_pace(table: Table, first: Step, second: Step) -> int:
    """A result is forwarded as C only between instructions with the same number of passes."""
    return _unforwarded_waits(table, first, second) if _passes(table, first) != _passes(table, second) else 0


def _matrix_rules(targets: Targets, table: Table) -> Iterator[Rule]:
    def column(name: str) -> partial[int]:
        return partial(_column, table, name)

    read = "a matrix result is read too soon"
    yield Rule(targets, read, matrix_result, _plain_valu_reads, column("read"), WAIT_STATES)
    yield Rule(targets, read, matrix_result, _factors_and_scales, column("read"), WAIT_STATES)
    yield Rule(targets, read, matrix_result, memory_reads, column("stored"), WAIT_STATES)
    yield Rule(targets, read, matrix_result, _addend, partial(_addend_waits, table), WAIT_STATES)
    change = partial(_change_of_pace, table)
    yield Rule(targets, read, matrix_result, _addend, change, WAIT_STATES, is_omitted_by_llvm=True)
    doubt = "LLVM waits before a load as well, but the manual names only VALU instructions"
    for trouble, registers, needs in (
        ("a matrix result is overwritten too soon", matrix_result, column("overwritten")),
        ("the C operand of a matrix instruction is overwritten too soon", _addend, column("addend_overwritten")),
    ):
        yield Rule(targets, trouble, registers, plain_valu_writes, needs, WAIT_STATES)
        yield Rule(targets, trouble, registers, load_writes, needs, WAIT_STATES, Standing.DOUBTED, doubt)


def _plain_valu_reads(step: Step) -> int:
    return step.reads if step.is_plain_valu else 0


def _matrix_reads(step: Step) -> int:
    return step.reads if step.is_matrix else 0


def _dot_result(step: Step) -> int:
    return step.writes if step.name.startswith("v_dot") else 0


def _dot_waits(first: Step, second: Step) -> int:
    """The same instruction may take the result as its addend at once, or overwrite it."""
    if first.name != second.name:
        return 3
    return 3 if first.writes & (second.operands[1] | second.operands[2]) else 0


_DOT = "the result of a dot product is used too soon"

RULES = (
    *_matrix_rules(GFX90A, _CDNA2),
    *_matrix_rules(GFX942, _CDNA3),
    *_matrix_rules(GFX950, _CDNA4),
    Rule(
        GFX9,
        "a matrix instruction reads a VALU result too soon",
        lambda step: plain_valu_writes(step) & VECTORS & ~_dot_result(step),
        _matrix_reads,
        2,
        WAIT_STATES,
    ),
    Rule(
        GFX9,
        "a matrix instruction comes too soon after a VALU instruction wrote EXEC",
        plain_valu_writes,
        lambda step: EXEC if step.is_matrix else 0,
        4,
        WAIT_STATES,
    ),
    # Only LLVM has this one.
    Rule(
        GFX9,
        "a float64 multiply-add comes too soon after a float64 matrix instruction",
        lambda step: ANY_REGISTER if step.name.startswith("v_mfma_f64") else 0,
        lambda step: ANY_REGISTER if step.name in ("v_fma_f64", "v_fmac_f64") else 0,
        2,
        WAIT_STATES,
    ),
    Rule(
        GFX9,
        _DOT,
        _dot_result,
        lambda step: step.reads | step.writes if step.is_plain_valu or step.is_memory else 0,
        _dot_waits,
        WAIT_STATES,
    ),
    Rule(
        GFX9,
        _DOT,
        _dot_result,
        _matrix_reads,
        3,
        WAIT_STATES,
        is_omitted_by_llvm=True,
    ),
)
