"""Atomic writes: what reaches the disk, and who may read it."""

import errno
import os
import stat
import subprocess
import sys

import pytest

from priorsvm._io.filesystem import atomic_write, write_text
from priorsvm.exceptions import FileError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals, modes and links")


@pytest.fixture
def target(tmp_path):
    (tmp_path / "model").write_text("old")
    return tmp_path / "model"


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_file_is_synced_before_the_rename(target, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(contents(target.parent)))
    write_text(target, "new")
    assert synced[0].pop("model") == "old" and list(synced[0].values()) == ["new"]
    assert contents(target.parent) == {"model": "new"}


def test_a_killed_writer_leaves_the_old_file(target):
    code = f"""
import os, signal
from priorsvm._io.filesystem import atomic_write
with atomic_write({str(target)!r}) as stream:
    stream.write(b"half")
    stream.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    left = contents(target.parent)
    assert left.pop("model") == "old" and all(name.startswith(".") for name in left)
    write_text(target, "new")
    assert target.read_text() == "new"


def test_a_write_does_not_harm_one_in_progress(target):
    with atomic_write(target) as stream:
        stream.write(b"slow")
        write_text(target, "quick")
    assert contents(target.parent) == {"model": "slow"}


def test_a_failed_rename_leaves_only_the_old_file(target, monkeypatch):
    def fail(*_):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr("pathlib.Path.replace", fail)
    with pytest.raises(FileError, match="Nothing was changed"):
        write_text(target, "new")
    assert contents(target.parent) == {"model": "old"}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_permissions_are_the_old_files_or_the_usual_ones(target, mode):
    fresh = target.with_name("模型" * 42)  # 252 bytes, of the 255 that a name may have
    write_text(fresh, "new")
    assert fresh.stat().st_mode == target.stat().st_mode
    target.chmod(mode)
    with atomic_write(target) as stream:
        assert not os.fstat(stream.fileno()).st_mode & 0o077
    assert stat.S_IMODE(target.stat().st_mode) == mode


def test_a_symbolic_link_is_written_through(target):
    link = target.with_name("link")
    link.symlink_to(target)
    write_text(link, "new")
    assert link.is_symlink() and target.read_text() == "new"
