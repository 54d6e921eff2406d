"""A study's results on disk: a folder with one small JSON file for each finished fit.

Files are only ever added, each atomically, so a kill or a full disk loses no finished fit.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from priorsvm._files.atomic import PathLike, write_text
from priorsvm.exceptions import FileError

VERSION = 1
_SETTINGS = "study.json"
Cell = tuple[str, int, int]  # scheme, size, seed


class Journal:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)

    def settings(self) -> dict[str, Any]:
        settings = self._read(self.folder / _SETTINGS, "version", "distribution")
        if settings["version"] != VERSION:
            raise FileError(
                f"{self.folder} holds a study of format {settings['version']!r}, and this release "
                f"reads format {VERSION}. Upgrade priorsvm."
            )
        return settings

    def begin(self, settings: dict[str, Any]) -> None:
        """Start the study, or make sure that the folder holds this very one."""
        if (self.folder / _SETTINGS).exists():
            stored = self.settings()
            if changed := [
                key for key, value in settings.items() if not _same(stored.get(key), value)
            ]:
                raise FileError(
                    f"{self.folder} holds a study with other settings ({', '.join(changed)}). "
                    "Name a new folder, so that results are not mixed."
                )
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"Cannot make the folder {self.folder}: {error.strerror}.") from None
        write_text(self.folder / _SETTINGS, json.dumps({"version": VERSION, **settings}, indent=1))

    def rows(self) -> dict[Cell, dict[str, Any]]:
        rows = (
            self._read(path, "scheme", "m", "seed")
            for path in sorted(self.folder.glob("fit-*.json"))
        )
        return {(row["scheme"], row["m"], row["seed"]): row for row in rows}

    def add(self, row: dict[str, Any]) -> None:
        name = hashlib.sha256(row["scheme"].encode()).hexdigest()[:12]
        write_text(self.folder / f"fit-{name}-{row['m']}-{row['seed']}.json", json.dumps(row))

    def _read(self, path: Path, *keys: str) -> dict[str, Any]:
        try:
            record = json.loads(path.read_bytes())
        except OSError as error:
            raise FileError(f"Cannot read the study file {path}: {error.strerror}.") from None
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict) or not all(
            isinstance(record.get(key), str | int) for key in keys
        ):
            raise FileError(
                f"The study file {path} is damaged. Delete it, and the next run makes it again."
            )
        return record


def _same(stored: Any, value: Any) -> bool:
    """Equal, up to the rounding in which machines differ."""
    if isinstance(stored, dict) and isinstance(value, dict):
        # A later release may add parameters, which an earlier study cannot have set.
        return all(key in value and _same(item, value[key]) for key, item in stored.items())
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_same, stored, value))
    if isinstance(stored, float) and isinstance(value, float):
        return stored == value or abs(stored - value) <= 1e-9 * max(abs(value), 1e-3)
    return stored == value
