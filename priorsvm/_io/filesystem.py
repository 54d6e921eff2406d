"""Open files for reading, decode their text, and write files atomically."""

from __future__ import annotations

import gzip
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

import chardet

from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]

MAX_BYTES = 2**31  # of a file that is held in memory, once decompressed
NOT_TEXT = "it is not text in a known encoding. Save it as UTF-8, or give --encoding (encoding=)."
_DETECTION_BYTES = 2**24  # from which the encoding is detected
# With more candidates, chardet misreads Western files.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@contextmanager
def open_binary(path: PathLike, max_bytes: int | None = MAX_BYTES) -> Iterator[IO[bytes]]:
    """Open a seekable stream, decompressed if it is gzipped. Any read error names the path."""
    try:
        with Path(path).open("rb") as file:
            stream: IO[bytes] = file if file.seekable() else io.BytesIO(file.read())
            if peek(stream, 2) == b"\x1f\x8b":
                stream = gzip.open(stream)  # type: ignore[assignment]  # noqa: SIM115
            if max_bytes and stream.seek(max_bytes) >= 0 and stream.read(1):
                raise FileError(f"it holds more than {max_bytes:,} bytes, which is the limit.")
            stream.seek(0)
            yield stream
    except UnicodeError:
        raise FileError(f"Cannot read {path}: {NOT_TEXT}") from None
    except (FileError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read {path}: {cause}") from None


def peek(stream: IO[bytes], size: int) -> bytes:
    """Read the first bytes, and rewind."""
    start = stream.read(size)
    stream.seek(0)
    return start


def decode(stream: IO[bytes], encoding: str | None = None) -> io.TextIOWrapper:
    """Wrap the stream as text with universal newlines. chardet detects an encoding not given."""
    if encoding is None:
        start = peek(stream, _DETECTION_BYTES)
        found = chardet.detect(start, max_bytes=_DETECTION_BYTES, include_encodings=_ENCODINGS)
        encoding = "utf-8" if found["encoding"] == "ascii" else found["encoding"]
        if encoding == "Windows-1252":
            warn(
                f"{getattr(stream, 'name', 'The input')} is not UTF-8, so it was read as "
                "Windows-1252. If accents look wrong, give --encoding (encoding=).",
                DataWarning,
            )
    try:
        return io.TextIOWrapper(stream, encoding or "unknown")
    except LookupError:
        raise FileError(NOT_TEXT) from None


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a stream that replaces `path` only once all of it is on disk.

    A symbolic link is followed, and an existing file keeps its permissions.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a regular file. Name a file.")
    # `tempfile` would make a new file private to its owner, whatever the umask says.
    temporary = target.with_name(f".priorsvm-{uuid.uuid4().hex}.part")
    opener = partial(os.open, mode=0o600 if target.exists() else 0o666)
    try:
        with open(temporary, "xb", opener=opener) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Nothing was changed."
        ) from error
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write text atomically, in UTF-8."""
    with atomic_write(path) as stream:
        stream.write(text.encode())


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure atomically, in the format of the path's suffix."""
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=120)
