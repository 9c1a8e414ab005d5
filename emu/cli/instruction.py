"""`emu instruction`: leads from a mnemonic to its definition."""

from typing import Any

import click

from emu.cli.tables import show_rows
from emu.isa.instruction_sets import look_up
from emu.isa.interface import Description
from emu.targets import find_target


def show_instruction(line: str, target: str | None, as_json: bool) -> None:
    descriptions = look_up(line, None if target is None else find_target(target))
    if as_json:
        show_rows([_as_row(description) for description in descriptions], as_json)
    else:
        click.echo("\n\n".join(map(_as_text, descriptions)))


def _as_row(description: Description) -> dict[str, Any]:
    arithmetic = description.arithmetic
    return {
        "name": description.name,
        "targets": description.targets,
        "fidelity": description.fidelity.kind,
        "note": description.fidelity.note,
        "file": description.line.path,
        "line": description.line.number,
        "arithmetic_file": arithmetic.path if arithmetic else None,
        "arithmetic_line": arithmetic.number if arithmetic else None,
    }


def _as_text(description: Description) -> str:
    fidelity = description.fidelity
    facts = {
        "targets": " ".join(description.targets),
        "fidelity": f"{fidelity.kind}: {fidelity.note}" if fidelity.note else fidelity.kind,
        "defined": description.line,
        "arithmetic": description.arithmetic,
    }
    return "\n".join([description.name, *(f"  {label:<12}{fact}" for label, fact in facts.items() if fact)])
