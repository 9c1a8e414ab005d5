"""What the pytest fixtures do."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest

from emu.errors import UnverifiedWarning, UsageError
from emu.golden.capture.interception import capturing, current_origin, require_gpu
from emu.golden.capture.launches import CapturedLaunch
from emu.golden.compare.comparison import Comparison, Result, Verdict, compare
from emu.golden.compare.live import comparing
from emu.golden.compare.report import Report
from emu.golden.compare.sides import GPU, side_of
from emu.golden.recording.archive import Recording, Writer, holds_hardware_results
from emu.native.lanes import bits
from emu.runtime.active import is_emulating


def _skip_without_gpu() -> None:
    try:
        require_gpu()
    except UsageError as absence:
        pytest.skip(str(absence))


def _require_agreement(report: Report) -> None:
    if report.failed or not report.counts:
        pytest.fail(str(report), pytrace=False)
    if report.is_doubtful:
        warnings.warn(str(report), UnverifiedWarning, stacklevel=1)


@contextmanager
def diff(a: str, b: str, *, exact: bool = False) -> Iterator[None]:
    if GPU in (a.lower(), b.lower()):
        _skip_without_gpu()
    with comparing(a, b, exact) as report:
        yield
    _require_agreement(report)


@contextmanager
def golden(request: pytest.FixtureRequest, name: str | None = None, *, exact: bool = False) -> Iterator[None]:
    if not is_emulating():
        _skip_without_gpu()
    target = current_origin().target
    # The same test has the same file whether or not several targets are being run.
    stem = re.sub(r"[^\w.=+-]+", "_", name or re.sub(rf"\[{target}\]|{target}-|-{target}", "", request.node.name))
    path = request.path.parent / "golden" / request.path.stem / f"{stem.strip('_')}.{target}.zip"
    updates = request.config.getoption("emu_golden_update")
    with _updating(path, request.config.rootpath) if updates else _checking(path, exact):
        yield


@contextmanager
def _updating(path: Path, root: Path) -> Iterator[None]:
    if is_emulating() and path.exists() and holds_hardware_results(path):
        pytest.fail(f"{path} was recorded on a GPU; delete it if the emulator's results should replace it", False)
    with Writer(path.parent, root) as writer:
        with capturing(writer.add):
            yield
        if not writer.launches:
            pytest.fail("no kernel was launched, so there is nothing to record", pytrace=False)
        writer.save(path.name)


@contextmanager
def _checking(path: Path, exact: bool) -> Iterator[None]:
    if not path.exists():
        pytest.fail(f"there is no golden recording {path}; make it with --emu-golden-update", pytrace=False)
    launches: list[CapturedLaunch] = []
    with capturing(launches.append):
        yield
    report = Report(("this run", "the recording"), exact)
    with Recording(path) as recording:
        for live, stored in zip_longest(launches, recording):
            report.add(_against_stored(live, stored))
    _require_agreement(report)


def _against_stored(live: CapturedLaunch | None, stored: CapturedLaunch | None) -> Comparison:
    """Addresses differ between runs, so tensors are paired by their place among the arguments."""
    if not (live and stored):
        only = live or stored
        assert only
        return Comparison(only, Verdict.WRONG, remark=f"only {'this run' if live else 'the recording'} has this launch")
    now, then = ([(item.kernel.name, view.type, view.shape) for view in item.views] for item in (live, stored))
    if now != then:
        return Comparison(
            live, Verdict.WRONG, remark=f"the recording has {stored.kernel.name} here, with other tensors"
        )
    expected, changed_inputs = {address: contents.copy() for address, contents in live.after.items()}, []
    for new, old in zip(live.views, stored.views, strict=True):
        before, after, old_before, old_after = (
            bits(view.of(memory)) for view, item in ((new, live), (old, stored)) for memory in (item.before, item.after)
        )
        # What neither run wrote may never have been set.
        is_written = (before != after) | (old_before != old_after)
        np.copyto(bits(new.of(expected)), old_after, where=is_written)
        if ((before != old_before) & ~is_written).any():
            changed_inputs.append(new.name)
    own = Result("this run", live.after, side_of(live.kernel.origin))
    comparison = compare(live, own, Result("the recording", expected, None))
    remark = f"{', '.join(changed_inputs)} already differed before the launch" if changed_inputs else ""
    return replace(comparison, remark=remark)
