"""Prints rows as a table or as JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

import click
from rich.console import Console
from rich.table import Table

_UNWRAPPED = 1000


def show_rows(rows: Sequence[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([{key: _for_json(value) for key, value in row.items()} for row in rows], indent=2))
        return
    table = Table(*(key.replace("_", " ") for key in rows[0]), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_for_people, row.values()))
    # A number must not be cut short to fit.
    Console(width=_UNWRAPPED, markup=False).print(table)


def _for_json(value: Any) -> Any:
    """JSON has no words for infinity and NaN."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _for_people(value: Any) -> str:
    return "-" if value is None else ("yes" if value else "no") if isinstance(value, bool) else str(value)
