"""Write a file whole or not at all.

The content goes to a draft in the same folder, which is then renamed. On Linux the draft has no
name until it is complete, so a killed process leaves nothing behind. Elsewhere it leaves a hidden
file, which the next save of the same target removes. A writer keeps its draft locked, and the lock
ends with the process, which tells an abandoned draft from one in use.
"""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from priorsvm.exceptions import FileError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]

_OPEN_FILES = Path("/proc/self/fd")  # through which Linux can give an unnamed file a name
_NAME_KEPT = 55  # characters of the target's name in a draft's; at 4 bytes each, it still fits
_SECONDS_TO_RENAME = 60  # far longer than a writer needs between closing a draft and renaming it


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that takes the place of `path` only once all of it is on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a regular file. Name a file.")
    _remove_abandoned_drafts(target)
    try:
        with _draft(target) as stream:
            yield stream
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Nothing was changed."
        ) from error
    _sync_folder(target)


def write_text(path: PathLike, text: str) -> None:
    """Replace a file with this text, in UTF-8."""
    with replacing(path) as stream:
        stream.write(text.encode())


def _draft(target: Path) -> AbstractContextManager[BinaryIO]:
    """An unnamed draft, if the system and the folder's file system have such files."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_RDWR, 0o666)
            return _unnamed_draft(target, os.fdopen(descriptor, "w+b"))
    return _named_draft(target)


@contextmanager
def _unnamed_draft(target: Path, stream: BinaryIO) -> Iterator[BinaryIO]:
    with stream:
        handle = _OPEN_FILES / str(stream.fileno())
        _lock(stream)
        _copy_permissions(target, handle)
        yield stream
        _sync(stream)
        # A link cannot replace a file, so the draft does have a name for an instant.
        draft = _new_draft_name(target)
        try:
            # Python follows the handle to its file only if given a descriptor, here unused.
            os.link(handle, draft, src_dir_fd=stream.fileno())
        except OSError:  # links are not allowed here
            stream.seek(0)
            with _named_draft(target) as copy:
                shutil.copyfileobj(stream, copy)
            return
        try:
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _named_draft(target: Path) -> Iterator[BinaryIO]:
    draft, stream = _open_named(target)
    try:
        with stream:
            _copy_permissions(target, draft)
            yield stream
            _sync(stream)
            if sys.platform == "win32":  # which cannot rename an open file
                stream.close()
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _open_named(target: Path) -> tuple[Path, BinaryIO]:
    while True:
        draft = _new_draft_name(target)
        stream = draft.open("xb")
        _lock(stream)
        if draft.exists():
            return draft, stream
        stream.close()  # before it was locked, another writer took it for abandoned


def _draft_prefix(target: Path) -> str:
    return f".{target.name[:_NAME_KEPT]}."


def _new_draft_name(target: Path) -> Path:
    return target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(4)}.part")


def _lock(stream: BinaryIO) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # where there are no locks, no draft is taken for abandoned
            fcntl.flock(stream, fcntl.LOCK_EX)


def _remove_abandoned_drafts(target: Path) -> None:
    """Remove what killed writers of this target left. Failing to is no reason not to save."""
    is_draft = re.compile(re.escape(_draft_prefix(target)) + r"[0-9a-f]{8}\.part").fullmatch
    with suppress(OSError), os.scandir(target.parent) as entries:
        for entry in entries:
            if is_draft(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    _remove_unless_in_use(Path(entry))


def _remove_unless_in_use(draft: Path) -> None:
    if sys.platform == "win32":  # which refuses to remove an open file
        if time.time() - draft.stat().st_mtime > _SECONDS_TO_RENAME:
            draft.unlink()
    else:
        with draft.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)  # raises while its writer lives
            draft.unlink()


def _copy_permissions(target: Path, draft: Path) -> None:
    if target.exists():
        shutil.copymode(target, draft)


def _sync(stream: BinaryIO) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def _sync_folder(target: Path) -> None:
    """Put the rename itself on disk. Windows and some file systems have no way to."""
    try:
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC):
            raise FileError(
                f"{target} was written, but may not survive a power cut: {error.strerror}. "
                "Check the disk, and write it again."
            ) from error
