"""A file for the user is written whole or not at all, and stays the kind of file that it was."""

import errno
import fcntl
import os
import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest

from emu.output_files import WriteError, write_file


@contextmanager
def room_for(size):
    """Writing more then fails as on a full disk, even for root."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(params=["replaceable", "mounted by itself"])
def old(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    if request.param != "replaceable":
        monkeypatch.setattr(os, "replace", refuse)
    path = tmp_path / "report.json"
    path.write_text("the old text")
    path.chmod(0o640)
    return path


def test_a_full_disk_leaves_the_old_file(old):
    with pytest.raises(WriteError, match=r"cannot write the report to .*report\.json: File too large"), room_for(100):
        write_file(old, "new" * 100, "the report")
    assert old.read_text() == "the old text" and list(old.parent.iterdir()) == [old]


def test_a_link_and_the_permissions_stay(old):
    link = old.with_name("link")
    link.symlink_to(old.name)
    write_file(link, "new", "the report")
    assert link.is_symlink() and (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("new", 0o640)
    assert set(old.parent.iterdir()) == {old, link}


def test_a_new_file_gets_the_usual_permissions_even_behind_a_link(tmp_path):
    (tmp_path / "usual").touch()
    (tmp_path / "link").symlink_to("new")
    write_file(tmp_path / "link", "text", "the report")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_redirected_stream_keeps_its_other_output(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        log.write(b"before ")
        write_file(Path(f"/dev/fd/{log.fileno()}"), "report", "the report")
        log.write(b" after")
    assert (tmp_path / "log").read_text() == "before report after"


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, "report", "the report")
        assert reader.read() == b"report" and pipe.is_fifo()


def test_only_the_drafts_of_dead_processes_are_removed(tmp_path):
    dead, live, foreign = (tmp_path / f".partial-{ending}" for ending in ("a" * 32, "b" * 32, "notes"))
    dead.touch()
    foreign.touch()
    with live.open("wb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        write_file(tmp_path / "report", "text", "the report")
    assert set(tmp_path.iterdir()) == {live, foreign, tmp_path / "report"}
