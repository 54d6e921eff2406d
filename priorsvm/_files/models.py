"""Model files: a zip archive of `model.json` and numbered `.npy` arrays."""

from __future__ import annotations

import io
import json
import warnings
import zipfile
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from priorsvm._estimators.online import OnlinePriorSVC
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._estimators.svr import PriorSVR
from priorsvm._files.atomic import PathLike, replacing
from priorsvm._files.codec import Reader, Writer
from priorsvm._files.decoding import MOST_BYTES, read_bytes
from priorsvm.exceptions import FileError, InputError

FORMAT, VERSION = "priorsvm-model", 1
_MOST_JSON_BYTES = 2**27
_ESTIMATORS = {kind.__name__: kind for kind in (PriorSVC, PriorSVCCV, OnlinePriorSVC, PriorSVR)}
_STATE = (
    "predictor",
    "labels",
    "logistic",
    "stream",
    "file_columns",
)  # private attributes, less "_"


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model, with its rules, costs and encoding, to one file.

    An existing file is replaced only once the new one is complete. The file holds the support
    vectors, which are training rows: guard it as you guard the data.
    """
    if type(model) not in _ESTIMATORS.values():
        raise InputError(
            f"save takes a fitted {', '.join(_ESTIMATORS)}; got {type(model).__name__}."
        )
    check_is_fitted(model)
    parameters = model.get_params(deep=False)
    if not isinstance(parameters.get("cv", 0), int | np.integer):
        parameters["cv"] = model.n_splits_  # a splitter is code, and the fit no longer needs it
    write, attributes = Writer(), vars(model)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "parameters": write.members(parameters, ""),
        "fitted": write.members(
            {name: value for name, value in attributes.items() if _is_fitted(name)}, ""
        ),
        "state": write.members(
            {name: attributes[f"_{name}"] for name in _STATE if f"_{name}" in attributes}, ""
        ),
        "arrays": len(write.arrays),
    }
    text = json.dumps(manifest, allow_nan=False)
    size = len(text) + sum(array.nbytes + 512 for array in write.arrays)
    if size > MOST_BYTES or len(text) > _MOST_JSON_BYTES:
        raise InputError(
            f"The model takes {size:,} bytes, more than a file may hold. Fit it with landmarks=."
        )
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(write.arrays):
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            archive.writestr(
                zipfile.ZipInfo(f"{number}.npy"), content.getvalue(), zipfile.ZIP_DEFLATED, 1
            )


def load(path: PathLike) -> Any:
    """Read a model written by `save` in this or any earlier release. No code in the file is run."""
    content = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return _model_in(archive)
    except FileError as error:
        raise FileError(f"Cannot load {path}: {error}") from None
    except Exception as error:  # whatever a damaged archive, or a wrong value inside it, sets off
        cause = f"{type(error).__name__}: {str(error)[:150]}"
        raise FileError(
            f"Cannot load {path}: it is damaged, or is not a priorsvm model ({cause})."
        ) from error


def _is_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _model_in(archive: zipfile.ZipFile) -> Any:
    unpacked = sum(item.file_size for item in archive.infolist())
    if unpacked > MOST_BYTES or archive.getinfo("model.json").file_size > _MOST_JSON_BYTES:
        raise FileError(f"it unpacks to {unpacked:,} bytes, which is above the limit for a model.")
    manifest = json.loads(archive.read("model.json"))
    _require(manifest["format"] == FORMAT and manifest["version"] >= 1)
    if manifest["version"] > VERSION:
        raise FileError(
            f"it has format version {manifest['version']}, from a newer release, and this one "
            f"reads up to {VERSION}. Upgrade priorsvm."
        )
    contents = (io.BytesIO(archive.read(f"{number}.npy")) for number in range(manifest["arrays"]))
    read = Reader([np.lib.format.read_array(content, allow_pickle=False) for content in contents])
    model: Any = _ESTIMATORS[manifest["estimator"]](**read.members(manifest["parameters"]))
    _require(all(map(_is_fitted, manifest["fitted"])) and set(manifest["state"]) <= set(_STATE))
    model.__dict__.update(read.members(manifest["fitted"]))
    model.__dict__.update(
        {f"_{name}": value for name, value in read.members(manifest["state"]).items()}
    )
    _check_consistent(model)
    return model


def _require(holds: Any) -> None:
    if not holds:
        raise ValueError("its parts do not fit together")


def _check_consistent(model: Any) -> None:
    """The compiled loops check no bounds, so shapes are checked here."""
    predictor, encoder = model._predictor, model._predictor.encoder
    width = len(encoder.fill) + sum(map(len, encoder.categories.values()))
    _require(encoder.centre.shape == encoder.scale.shape == (width,) and (encoder.scale > 0).all())
    _require(
        len(encoder.columns) == len(encoder.fill) + len(encoder.categories) == model.n_features_in_
    )
    for expansion in predictor.expansions:
        expansion.kernel._resolved(1.0, width)
        _require(
            expansion.centres.shape == (len(expansion.coef), width) and expansion.coef.ndim == 1
        )
        _require(expansion.centres.dtype == expansion.coef.dtype == np.float64)
    if (stream := getattr(model, "_stream", None)) is not None:
        rank = len(stream.basis)
        _require(
            stream.basis.centres.shape == (rank, width)
            and stream.basis.factor.shape == (rank, rank)
        )
        _require(stream.iterates.shape == (3, rank + 1) and stream.iterates.dtype == np.float64)
    if not isinstance(model, PriorSVR):
        model.scheme_._check()
        _require(
            model._labels.classes.shape == (2,)
            and model._labels.positive in (0, 1)
            and model._logistic in (True, False)
        )
    fill = iter(encoder.fill)
    typical = [
        encoder.categories[name][0] if name in encoder.categories else next(fill)
        for name in encoder.columns
    ]
    predictor(encoder.read(pd.DataFrame([typical]) if encoder.categories else np.array([typical])))
