"""A study's results on disk: a folder with one small JSON file for each finished fit.

Each file is written atomically and never deleted, so a kill or a full disk loses no finished fit.
"""

from __future__ import annotations

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from priorsvm._data.columns import as_pandas
from priorsvm._estimators.svc import PriorSVC
from priorsvm._expressions.region import Region
from priorsvm._io.filesystem import PathLike, write_text
from priorsvm.exceptions import FileError
from priorsvm.theory._distributions import Distribution

Cell = tuple[str, int, int]  # scheme, size, seed
Record = dict[str, Any]  # a JSON object: one fit's results, or the study's settings

VERSION = 1
_SETTINGS = "study.json"
_HASH_DIGITS = 12  # that stand for a scheme's name, which may not suit a file

# Machines differ in rounding, so numbers in the settings need only agree to this share.
_ROUNDING = 1e-9
_LEAST_SCALE = 1e-3  # smaller numbers are given the tolerance of this one


def cell_of(row: Record) -> Cell:
    return row["scheme"], row["m"], row["seed"]


class Journal:
    """The folder of one study."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)

    def settings(self) -> Record:
        """The stored settings. Refuses a folder that holds no study, or a later format."""
        settings = self._read(self.folder / _SETTINGS, "version", "distribution")
        if settings["version"] != VERSION:
            raise FileError(
                f"{self.folder} holds a study of format {settings['version']!r}, and this release "
                f"reads format {VERSION}. Upgrade priorsvm."
            )
        return settings

    def begin(self, settings: Record) -> None:
        """Start the study, or make sure that the folder holds this very one."""
        if (self.folder / _SETTINGS).exists():
            stored = self.settings()
            changed = [key for key, value in settings.items() if not _same(stored.get(key), value)]
            if changed:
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

    def rows(self) -> dict[Cell, Record]:
        """The fits finished so far."""
        paths = sorted(self.folder.glob("fit-*.json"))
        rows = [self._read(path, "scheme", "m", "seed") for path in paths]
        return {cell_of(row): row for row in rows}

    def add(self, row: Record) -> None:
        """Keep one finished fit."""
        scheme, m, seed = cell_of(row)
        name = hashlib.sha256(scheme.encode()).hexdigest()[:_HASH_DIGITS]
        write_text(self.folder / f"fit-{name}-{m}-{seed}.json", json.dumps(row))

    def _read(self, path: Path, *keys: str) -> Record:
        """A JSON object, which must have a text or a whole number under each of the keys."""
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


def described(value: object, probe: np.ndarray) -> Any:
    """JSON that changes when a setting does. Laws and regions are known by values at `probe`."""
    if isinstance(value, Distribution):
        functions = [value._eta(probe), value._density(probe)]
        confidence = value._confidences(probe) if callable(value.confidence) else value.confidence
        return described([*functions, value.bounds, confidence, value.scheme], probe)
    if isinstance(value, BaseEstimator):
        parameters = value.get_params(deep=False)
        if isinstance(value, PriorSVC):
            parameters["kernel"] = value._effective_kernel()  # what "auto" stands for
        return {"class": type(value).__name__} | described(parameters, probe)
    if isinstance(value, dict):
        return {key: _described_parameter(key, item, probe) for key, item in value.items()}
    value = as_pandas(value)
    if isinstance(value, np.ndarray | pd.DataFrame):
        return described(np.asarray(value).tolist(), probe)
    if isinstance(value, list | tuple):
        return [described(item, probe) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if callable(value):
        return _described_function(value)
    if isinstance(value, str | int | float | None):
        return value
    return str(value)


def _described_parameter(name: str, value: Any, probe: np.ndarray) -> Any:
    if name == "region" and value is not None:
        return Region(value).g(probe).tolist()
    return described(value, probe)


def _described_function(function: object) -> str:
    """The names and constants that it uses, since we cannot know what to call it with."""
    code = getattr(function, "__code__", None)
    if code is None:
        return type(function).__name__
    return repr((code.co_names, code.co_consts))


def _same(stored: object, value: object) -> bool:
    """Equal, up to the rounding in which machines differ."""
    if isinstance(stored, dict) and isinstance(value, dict):
        # A later release may add parameters, which an earlier study cannot have set.
        return all(key in value and _same(item, value[key]) for key, item in stored.items())
    if isinstance(stored, list) and isinstance(value, list):
        return len(stored) == len(value) and all(map(_same, stored, value))
    if isinstance(stored, float) and isinstance(value, float):
        if not (math.isfinite(stored) and math.isfinite(value)):
            return repr(stored) == repr(value)  # NaN is a common default for "missing"
        return abs(stored - value) <= _ROUNDING * max(abs(value), _LEAST_SCALE)
    return stored == value
