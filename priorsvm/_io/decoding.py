"""From a path to bytes, and from bytes to text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet

from priorsvm._io.atomic import PathLike
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, FileError

MOST_BYTES = 2**31  # of a file that is held in memory, once unpacked
_EXAMINED = 2**24  # bytes, from which the encoding is told
# With more candidates, chardet misreads Western files.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
NOT_TEXT = "it is not text in a known encoding. Save it as UTF-8, or give --encoding (encoding=)."


@contextmanager
def opened(path: PathLike, most: int | None = MOST_BYTES) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if it is gzipped. Any failure to read them names the path."""
    try:
        with Path(path).open("rb") as file:
            stream: IO[bytes] = file if file.seekable() else io.BytesIO(file.read())
            if start_of(stream, 2) == b"\x1f\x8b":
                stream = gzip.open(stream)  # type: ignore[assignment]  # noqa: SIM115
            if most and stream.seek(most) >= 0 and stream.read(1):
                raise FileError(f"it holds more than {most:,} bytes, which is the limit.")
            stream.seek(0)
            yield stream
    except UnicodeError:
        raise FileError(f"Cannot read {path}: {NOT_TEXT}") from None
    except (FileError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FileError(f"Cannot read {path}: {cause}") from None


def start_of(stream: IO[bytes], size: int) -> bytes:
    """The first bytes, which are left to be read again."""
    start = stream.read(size)
    stream.seek(0)
    return start


def as_text(stream: IO[bytes], encoding: str | None = None) -> io.TextIOWrapper:
    """The stream as text with plain line ends."""
    if encoding is None:
        start = start_of(stream, _EXAMINED)
        found = chardet.detect(start, max_bytes=_EXAMINED, include_encodings=_ENCODINGS)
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
