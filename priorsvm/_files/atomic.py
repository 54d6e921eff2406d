"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from priorsvm.exceptions import FileError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that takes the place of `path` only once all of it is on disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is not a regular file. Name a file.")
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise FileError(
            f"Cannot write {path}: {error.strerror or error}. Nothing was changed."
        ) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())
