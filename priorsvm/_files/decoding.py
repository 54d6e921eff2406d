"""From a path to bytes, and from bytes to text."""

import codecs
import gzip
import io
import unicodedata
import warnings
import zlib
from pathlib import Path

from priorsvm._files.atomic import PathLike
from priorsvm.exceptions import DataWarning, FileError

MOST_BYTES = 2**31  # of any file once unpacked
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_bytes(path: PathLike, most: int = MOST_BYTES) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        with Path(path).open("rb") as stream:
            content = _read_up_to(stream, most, path)
        if content.startswith(b"\x1f\x8b"):
            content = _read_up_to(gzip.GzipFile(fileobj=io.BytesIO(content)), most, path)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from None
    return content


def _read_up_to(stream: io.BufferedIOBase, most: int, path: PathLike) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(2**22):
        if content.tell() + len(chunk) > most:
            raise FileError(f"{path} holds more than {most:,} bytes, which is the limit.")
        content.write(chunk)
    return content.getvalue()


def decode(content: bytes, path: PathLike, encoding: str | None = None) -> str:
    """Text with plain line ends and composed accents."""
    chosen = encoding or _encoding_of(content, path)
    try:
        text = content.decode(chosen)
    except (UnicodeError, LookupError) as error:
        raise FileError(
            f"Cannot read {path} as {chosen} text: {error}. Give its encoding."
        ) from None
    if "\0" in text:
        raise FileError(f"{path} is not a text file, or its encoding is not {chosen}.")
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text)


def _encoding_of(content: bytes, path: PathLike) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:2000]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return encoding
    try:
        content.decode()
    except UnicodeDecodeError:
        if b"\0" not in content:
            message = (
                f"{path} is not UTF-8, so it was read as Windows-1252. If accents look wrong, "
                "give its encoding."
            )
            warnings.warn(message, DataWarning, stacklevel=5)
        return "cp1252"
    return "utf-8"
