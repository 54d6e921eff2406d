"""Replacing a file: what reaches the disk, and what a killed writer leaves."""

import errno
import os
import stat
import subprocess
import sys

import pytest

from priorsvm._io.atomic import replacing, write_text
from priorsvm.exceptions import FileError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals, modes and locks")


def failing_with(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture(params=["usual", "no unnamed files", "no links"])
def target(request, tmp_path, monkeypatch):
    """An existing file, on each kind of system."""
    if request.param == "no unnamed files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "no links":
        monkeypatch.setattr(os, "link", failing_with(errno.EPERM))
    (tmp_path / "model").write_text("old")
    return tmp_path / "model"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def kill_a_writer(target, setup=""):
    code = f"""
import os, signal
from priorsvm._io.atomic import replacing
{setup}
with replacing({str(target)!r}) as stream:
    stream.write(b"half")
    stream.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9


def test_the_file_is_synced_before_the_rename_and_the_folder_after(target, monkeypatch):
    synced = []

    def note(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), target.read_text()))

    monkeypatch.setattr(os, "fsync", note)
    write_text(target, "new")
    assert synced[-2:] == [(False, "old"), (True, "new")]


def test_a_folder_that_cannot_be_synced(tmp_path, monkeypatch):
    def fail_on_folders(code):
        def sync(descriptor):
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                failing_with(code)()

        monkeypatch.setattr(os, "fsync", sync)

    fail_on_folders(errno.EINVAL)
    write_text(tmp_path / "model", "not supported")
    fail_on_folders(errno.EIO)
    with pytest.raises(FileError, match="was written, but"):
        write_text(tmp_path / "model", "failing disk")


def test_a_kill_leaves_nothing_where_files_can_be_unnamed(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except (AttributeError, OSError):
        pytest.skip("this file system has no unnamed files")
    kill_a_writer(tmp_path / "model")
    assert contents(tmp_path) == {}


def test_the_next_save_removes_what_a_kill_left(tmp_path):
    kill_a_writer(tmp_path / "model", setup="vars(os).pop('O_TMPFILE', None)")
    assert list(contents(tmp_path).values()) == ["half"]
    others = {".model.notes.part": "mine", ".other.0123abcd.part": "theirs"}
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    write_text(tmp_path / "model", "new")
    assert contents(tmp_path) == {"model": "new", **others}


def test_a_save_does_not_harm_one_in_progress(target):
    with replacing(target) as stream:
        stream.write(b"slow")
        write_text(target, "quick")
    assert contents(target.parent) == {"model": "slow"}


def test_a_failed_rename_leaves_only_the_old_file(target, monkeypatch):
    monkeypatch.setattr("pathlib.Path.replace", failing_with(errno.EACCES))
    with pytest.raises(FileError, match="Nothing was changed"):
        write_text(target, "new")
    assert contents(target.parent) == {"model": "old"}


def test_permissions_are_the_old_files_or_the_usual_ones(target):
    fresh = target.with_name("模型" * 42)  # 252 bytes, of the 255 that a name may have
    write_text(fresh, "new")
    assert fresh.stat().st_mode == target.stat().st_mode
    target.chmod(0o600)
    write_text(target, "new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
