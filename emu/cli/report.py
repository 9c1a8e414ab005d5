"""The JSON file of `emu run --report`."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

from emu.errors import UsageError
from emu.runtime.active import Device, listen
from emu.runtime.launch_record import Launch


class Report:
    """Launches are summed by kernel, so that a long run makes a short file."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
            raise UsageError(f"cannot write the report to {path}")
        self._target = ""
        self._kernels: dict[str, dict[str, Any]] = {}
        self.error: str | None = None

    def follow(self, gpu: Device) -> None:
        self._target = gpu.target
        listen(gpu, self._add)

    def _add(self, launch: Launch) -> None:
        entry = self._kernels.setdefault(
            launch.kernel, {"launches": 0, "instructions": 0, "counts": Counter(), "fidelity": {}}
        )
        entry["launches"] += 1
        entry["instructions"] += launch.instructions
        entry["counts"].update(launch.counts)
        for kind, notes in launch.fidelity.items():
            entry["fidelity"].setdefault(kind, {}).update(notes)

    def write(self) -> None:
        contents = {"target": self._target, "error": self.error, "kernels": self._kernels}
        self._path.write_text(json.dumps(contents, indent=2) + "\n")
