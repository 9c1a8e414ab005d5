"""A kernel's TTGIR operations, and the one that each statement of its assembly came from.

Assembly names only lines of Python, and many operations share one. So the TTGIR is compiled again with a line of its
own for each.
"""

import re
from typing import Any, NamedTuple

from emu.compiler.isolation import Refusal
from emu.compiler.layout_algebra import compile_ttgir, is_shared
from emu.compiler.layout_text import Pasted, definitions, end_of, expand, split_type
from emu.isa.instruction_sets import load_code
from emu.machine.executable import Executable

_LOCATION = re.compile(r"loc\((#loc\d*)\)$")
_NAME = re.compile(r'\s*(?:%[^=]*= )?"?([a-z_]\w*\.[\w.]+)')
_TYPE = re.compile(r"(?:tensor|!ttg\.memdesc)<")
_PLACE = re.compile(r'"([^"]*)":(\d+):\d+|#loc\d*')


class Operation(NamedTuple):
    name: str
    types: tuple[Pasted, ...]  # of its operands and then its results, as far as they are written and have layouts
    places: tuple[tuple[str, int], ...]  # files and lines, innermost first

    @property
    def in_registers(self) -> list[Pasted]:
        return [item for item in self.types if not is_shared(item.attribute)]

    @property
    def in_lds(self) -> list[Pasted]:
        return [item for item in self.types if is_shared(item.attribute)]

    @property
    def is_lds_load(self) -> bool:
        return "local_load" in self.name or self.name.endswith("local_gather")

    @property
    def is_lds_store(self) -> bool:
        return self.name in ("ttg.local_store", "ttg.local_alloc")


def read_operations(ttgir: str) -> dict[int, Operation]:
    """By the line of TTGIR on which each ends."""
    aliases, _ = definitions(ttgir.partition("\nmodule ")[0] if not ttgir.startswith("module ") else "")
    locations = dict(re.findall(r"^(#loc\d*) = (.*)", ttgir, re.MULTILINE))
    operations, opened = {}, {}
    for number, line in enumerate(ttgir.splitlines(), 1):
        depth, name = len(line) - len(line.lstrip()), _NAME.match(line)
        if name:
            opened[depth] = name[1]
        if (location := _LOCATION.search(line)) and depth in opened and not line.startswith("#"):
            found = (line[match.start() : end_of(line, match.start())] for match in _TYPE.finditer(line))
            types = tuple(split_type(expand(text, aliases)) for text in found if "#" in text)
            operations[number] = Operation(opened[depth], types, tuple(_places(location[1], locations)))
    return operations


def _places(name: str, locations: dict[str, str]) -> list[tuple[str, int]]:
    return [
        place
        for match in _PLACE.finditer(locations.get(name, ""))
        for place in ([(match[1], int(match[2]))] if match[2] else _places(match[0], locations))
    ]


def origins(kernel: Any, executable: Executable) -> list[int] | None:
    """For each statement, a line of the TTGIR, or 0. None if compiling again gives other code."""
    lines = enumerate(kernel.asm["ttgir"].splitlines(), 1)
    text = "\n".join(
        line if line.startswith("#") else _LOCATION.sub(f'loc("ttgir":{number}:1)', line) for number, line in lines
    )
    try:
        again = load_code(compile_ttgir(text, executable.target, kernel.metadata._asdict()).assembly, executable.target)
    except Refusal:
        return None
    if [item.mnemonic for item in again.statements] != [item.mnemonic for item in executable.statements]:
        return None
    chains = (again.locate(index)[0].chain for index in range(len(again.statements)))
    return [chain[0].number if chain and chain[0].path.endswith("ttgir") else 0 for chain in chains]


def owners_of_reads(operations: dict[int, Operation], labels: list[int], links: set[tuple[int, int]]) -> dict[int, int]:
    """For LDS reads that are labelled with the operation which uses their result. Who wrote the bytes tells."""
    loads = [number for number, item in operations.items() if item.is_lds_load]
    settled, owners = {reader for writer, reader in links if labels[writer] == labels[reader]}, {}
    for writer, reader in sorted(links):
        source, user = operations.get(labels[writer]), operations.get(labels[reader])
        if reader in settled or not (source and user) or (user.in_lds and not user.is_lds_store):
            continue
        # What is not in a buffer is in an operation's own scratch.
        if earlier := [number for number in (loads if source.in_lds else [labels[writer]]) if number < labels[reader]]:
            owners[reader] = earlier[-1]
    return owners
