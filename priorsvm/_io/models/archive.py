"""Write a fitted estimator to one file, and read it back from any release's format."""

from __future__ import annotations

import io
import json
import zipfile
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import is_count
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.clustering import SupportVectorClustering
from priorsvm._estimators.online.classifier import OnlinePriorSVC
from priorsvm._estimators.svc import PriorSVC
from priorsvm._estimators.svc_cv import PriorSVCCV
from priorsvm._estimators.svr import PriorSVR
from priorsvm._io.filesystem import MAX_BYTES, PathLike, atomic_write, open_binary
from priorsvm._io.models import format1, format2, schema
from priorsvm._io.models.values import Fields, Reader, Writer, require
from priorsvm.exceptions import FileError, InputError

FORMAT = "priorsvm-model"
VERSION = 3
_MANIFEST = "model.json"
_MOST_JSON_BYTES = 2**27
_ARRAY_HEADER_BYTES = 512  # at most
_ESTIMATORS = {
    kind.__name__: kind
    for kind in (PriorSVC, PriorSVCCV, OnlinePriorSVC, PriorSVR, SupportVectorClustering)
}


def save(model: BaseKernelEstimator, path: PathLike) -> None:
    """Write a fitted model, with its rules, costs and encoding, to one file.

    An existing file is replaced only once the new one is complete. The file holds the support
    vectors, which are training rows: guard it as you guard the data.
    """
    if type(model) not in _ESTIMATORS.values():
        raise InputError(
            f"save takes a fitted {', '.join(_ESTIMATORS)}; got {type(model).__name__}. A model "
            "file holds no other library's objects; pickle those, as with joblib.dump."
        )
    check_is_fitted(model)
    write = Writer()
    fitted = {name: value for name, value in vars(model).items() if _is_fitted_attribute(name)}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": type(model).__name__,
        "parameters": write.members(_parameters(model)),
        "fitted": write.members(fitted),
        "state": write.members(schema.fields_of(model)),
        "arrays": len(write.arrays),
    }
    _pack(json.dumps(manifest, allow_nan=False), write.arrays, path)


def load(path: PathLike) -> Any:
    """Read a model written by `save` in this or any earlier release. No code in the file is run."""
    with open_binary(path) as stream:
        content = stream.read()
    try:
        with np.errstate(all="raise", under="ignore"):
            return _model_of(*_unpack(content))
    except FileError as error:
        raise FileError(f"Cannot load {path}: {error}") from None
    except Exception as error:  # whatever a damaged archive, or a wrong value inside it, sets off
        cause = f"{type(error).__name__}: {str(error)[:150]}"
        raise FileError(
            f"Cannot load {path}: it is damaged, or is not a priorsvm model ({cause})."
        ) from error


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _parameters(model: BaseKernelEstimator) -> Fields:
    """The parameters, less any code that predictions do not need."""
    parameters = model.get_params(deep=False)
    if isinstance(model, PriorSVCCV) and not is_count(model.cv):
        parameters["cv"] = model.n_splits_
    if callable(parameters.get("loss")):
        parameters["loss"] = "custom"
    return parameters


def _pack(manifest: str, arrays: list[np.ndarray], path: PathLike) -> None:
    size = len(manifest) + sum(array.nbytes + _ARRAY_HEADER_BYTES for array in arrays)
    if size > MAX_BYTES or len(manifest) > _MOST_JSON_BYTES:
        raise InputError(
            f"The model takes {size:,} bytes, more than a file may hold. Fit it with landmarks=."
        )
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            member = zipfile.ZipInfo(f"{number}.npy")
            archive.writestr(member, content.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)


def _unpack(content: bytes) -> tuple[Fields, list[np.ndarray]]:
    """The manifest and the arrays of a file whose format this release knows."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES or archive.getinfo(_MANIFEST).file_size > _MOST_JSON_BYTES:
            raise FileError(f"it unpacks to {size:,} bytes, which is above the limit for a model.")
        manifest = json.loads(_member(archive, _MANIFEST))
        require(manifest["format"] == FORMAT and manifest["version"] >= 1)
        if manifest["version"] > VERSION:
            raise FileError(
                f"it has format version {manifest['version']}, from a newer release, and this one "
                f"reads up to {VERSION}. Upgrade priorsvm."
            )
        members = (_member(archive, f"{number}.npy") for number in range(manifest["arrays"]))
        return manifest, [
            np.lib.format.read_array(io.BytesIO(member), allow_pickle=False) for member in members
        ]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more is unpacked than the size that was declared, and held against the limit."""
    member = archive.getinfo(name)
    require(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # reaching the end checks the checksum


def _model_of(manifest: Fields, arrays: list[np.ndarray]) -> BaseKernelEstimator:
    read = Reader(arrays, format1.KERNEL_TYPES)
    model: BaseKernelEstimator = _ESTIMATORS[manifest["estimator"]](
        **read.members(manifest["parameters"])
    )
    require(all(map(_is_fitted_attribute, manifest["fitted"])))
    model.__dict__.update(read.members(manifest["fitted"]))
    if manifest["version"] == 1:
        state = format1.upgraded(Reader(arrays, format1.TYPES).members(manifest["state"]))
    else:
        state = read.members(manifest["state"])
    if manifest["version"] <= 2:
        state = format2.upgraded(state)
        del model.__dict__["intercept_"]  # it follows from the function
    schema.restore(model, state)
    return model
