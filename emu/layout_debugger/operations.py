"""Finds the TTGIR operation that each statement of a kernel's assembly came from.

Assembly names only lines of Python, and many operations share one. So the TTGIR is compiled again with a line of its
own for each.
"""

from typing import Any

from emu.compiler.isolation import Refusal
from emu.compiler.layout_algebra import compile_ttgir
from emu.compiler.ttgir import LOCATION, Operation
from emu.isa.instruction_sets import load_code
from emu.machine.executable import Executable


def origins(kernel: Any, executable: Executable) -> list[int] | None:
    """For each statement, a line of the TTGIR, or 0. None if compiling again gives other code."""
    lines = enumerate(kernel.asm["ttgir"].splitlines(), 1)
    text = "\n".join(
        line if line.startswith("#") else LOCATION.sub(f'loc("ttgir":{number}:1)', line) for number, line in lines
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
