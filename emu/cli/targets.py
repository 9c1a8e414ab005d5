"""`emu targets`."""

import json

import click
from rich.console import Console
from rich.table import Table

from emu.targets import KIB, TARGETS


def show_targets(as_json: bool) -> None:
    if as_json:
        fields = ("name", "family", "product", "wave_size", "lds_bytes", "emulated")
        click.echo(
            json.dumps([{name: getattr(target, name) for name in fields} for target in TARGETS.values()], indent=2)
        )
        return
    table = Table("Target", "Family", "Product", "Wave", "LDS", "Kernels", box=None)
    for target in TARGETS.values():
        state = "run" if target.emulated else "unsupported"
        table.add_row(
            target.name, target.family, target.product, str(target.wave_size), f"{target.lds_bytes // KIB} KiB", state
        )
    Console().print(table)
