"""Reads from a kernel's TTGIR what its accesses are meant to do, such as ordering programs."""

import re
from collections import defaultdict
from typing import NamedTuple

from emu.compiler.ttgir import LOCATION, OPERATION_NAME, places_of, read_locations
from emu.isa.interface import is_in_triton
from emu.machine.executable import Intent

_VALUE = re.compile(r"%[\w.$-]+")
_CACHE_MODIFIER = re.compile(r"(?:cache_modifier|cacheModifier|cache) = (?:ca|cg|cs|cv|wb|wt)\b")
# These block or act by themselves, whatever becomes of their result.
_SELF_DECIDING = re.compile(r"poll|inline_asm|extern_elementwise")
_SCATTERING = re.compile(r"local_scatter|inline_asm")
_COMPUTING = re.compile(
    r"(arith|math)\.|ttg\.convert_layout|tt\.(splat|unsplat|broadcast|expand_dims|reshape|trans|bitcast|fp_to_fp)$"
)
_STORED_OPERAND = {"tt.store": 1, "amdg.buffer_store": 0, "amdgpu.buffer_store": 0}


class _Operation(NamedTuple):
    name: str
    text: str
    results: list[str]
    operands: list[str]
    line: int | None  # the user's innermost


def _read(ttgir: str) -> list[_Operation]:
    locations, operations = read_locations(ttgir), []
    for text in ttgir.splitlines():
        if name := OPERATION_NAME.match(text):
            location = LOCATION.search(text)
            places = places_of(location[1], locations) if location else []
            line = next((number for path, number in places if not is_in_triton(path)), None)
            results, operands = _VALUE.findall(text[: name.start(1)]), _VALUE.findall(text[name.end(1) :])
            operations.append(_Operation(name[1], text, results, operands, line))
    return operations


def _deciding_values(operations: list[_Operation]) -> set[str]:
    """All but those that are sure to end, if anywhere, in the data of a store."""
    made_from: defaultdict[str, list[str]] = defaultdict(list)
    pending: list[str] = []
    for operation in operations:
        if _COMPUTING.match(operation.name):
            for result in operation.results:
                made_from[result] += operation.operands
        else:
            stored = _STORED_OPERAND.get(operation.name)
            pending += [operand for place, operand in enumerate(operation.operands) if place != stored]
    deciding: set[str] = set()
    while pending:
        if (value := pending.pop()) not in deciding:
            deciding.add(value)
            pending += made_from[value]
    return deciding


def _lines_of(operations: list[_Operation]) -> frozenset[int]:
    return frozenset(operation.line for operation in operations if operation.line is not None)


def intent_of(ttgir: str) -> Intent:
    """Where a line has accesses of two kinds, it counts as the one that orders more."""
    if not ttgir:
        return Intent()
    operations = _read(ttgir)
    values = _deciding_values(operations)
    atomics = [item for item in operations if "atomic" in item.name or "isVolatile = true" in item.text]
    opaque = [item for item in operations if _SELF_DECIDING.search(item.name)]
    deciding = [item for item in atomics if values.intersection(item.results)] + opaque
    hinted = [item for item in operations if _CACHE_MODIFIER.search(item.text)]
    has_loop_on_a_hinted_load = any(item.name == "scf.while" for item in operations) and any(
        values.intersection(item.results) for item in hinted
    )
    return Intent(
        cache_hinted=_lines_of(hinted) - _lines_of(atomics + opaque),
        undeciding=_lines_of(atomics) - _lines_of(deciding),
        may_poll=bool(deciding) or has_loop_on_a_hinted_load,
        may_scatter=any(_SCATTERING.search(item.name) for item in operations),
    )
