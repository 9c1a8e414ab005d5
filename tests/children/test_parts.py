"""The settings that a child reads, and the files that it writes."""

import os

import pytest

from emu.checks.findings import Finding
from emu.children import child
from emu.children.reports import Receiver, Sender
from emu.children.settings import Settings
from emu.runtime.options import make_options


def test_every_option_reaches_the_child():
    options = make_options("mi355x", check="race,init", seed=3, threads=5, autotune="all", budget=7)
    settings = Settings("folder", 1, options)
    assert Settings.from_text(settings.as_text()) == settings


@pytest.mark.parametrize(
    ("target", "parents", "name", "value", "has_device"),
    [
        ("gfx942", None, "CUDA_VISIBLE_DEVICES", "", False),
        ("gfx942", "0", "CUDA_VISIBLE_DEVICES", "-1", False),
        ("gfx942", None, "HIP_VISIBLE_DEVICES", "", False),
        ("sm90", None, "HIP_VISIBLE_DEVICES", "", True),
        ("gfx942", None, "CUDA_VISIBLE_DEVICES", "0,1", True),
        ("gfx942", "", "CUDA_VISIBLE_DEVICES", "", True),
    ],
)
def test_a_child_can_hide_the_device(target, parents, name, value, has_device, monkeypatch):
    class Activated(Exception):
        pass

    def activated(*_):
        raise Activated

    monkeypatch.setattr(child, "activated", activated)
    monkeypatch.setattr(os, "environ", {} if parents is None else {name: parents})
    text = Settings("folder", 1, make_options(target)).as_text()
    os.environ[name] = value
    try:
        child.activate(text)
        was_activated = False
    except Activated:
        was_activated = True
    assert was_activated == has_device


def test_a_report_that_is_half_written_waits_for_its_end(tmp_path):
    sender, receiver = Sender(str(tmp_path), os.getppid()), Receiver(str(tmp_path))
    for kernel in ("first", "second"):
        sender.add_finding(Finding("race", kernel, "message", (), "", "advice"))
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    received = []
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        received += [report.finding.kernel for report in receiver.receive()]
    assert received == ["first", "second"]
