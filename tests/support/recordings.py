"""Makes recordings inside the test's process, and edits them."""

import json
import zipfile
from pathlib import Path

import emu
from emu.golden.capture.interception import capturing
from emu.golden.compare.comparison import compare_on
from emu.golden.compare.lost_stores import with_stores_compared
from emu.golden.compare.sides import parse_side
from emu.golden.recording.archive import FILE_NAME, Recording, Writer


def record(folder, run, target="gfx942"):
    with emu.device(target), Writer(folder, Path.cwd()) as writer, capturing(writer.add):
        run()
        return writer.save(FILE_NAME)


def verdicts(path, side_name):
    """As `emu replay` gives them, each with its remark."""
    side = parse_side(side_name)
    with Recording(path) as recording:
        found = [with_stores_compared(compare_on(side, launch, "recorded"), "recorded", side) for launch in recording]
    return {f"{comparison.verdict} {comparison.remark}".strip() for comparison in found}


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries["manifest.json"])
    change(manifest, entries)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in (entries | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, contents)


def without_optional_keys(manifest, _):
    """A change that gives what the first release wrote."""
    for launch in manifest["launches"]:
        del launch["rewritten"]
    for kernel in manifest["kernels"]:
        del kernel["knobs"]
        kernel["options"]["num_warps"] = kernel["metadata"].pop("num_warps")
