"""Values as JSON plus plain arrays. Only the types named here can be written or rebuilt.

The tags, and the fields of the records, are part of the model file format.
"""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._estimators.encoder import Encoder
from priorsvm._estimators.labels import Labels
from priorsvm._estimators.predictor import Predictor
from priorsvm._estimators.stream import Batch, Stream
from priorsvm._rules.region import Region
from priorsvm._table import Table
from priorsvm.exceptions import FileError, InputError
from priorsvm.kernels import (
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Spline,
)
from priorsvm.kernels._algebra import Product, Scaled, Sum
from priorsvm.kernels._span import Basis, Expansion
from priorsvm.kernels._warped import Additive, Warped
from priorsvm.schemes._base import Scheme, SchemeSum
from priorsvm.schemes._registry import name_of, scheme_class

_RECORDS: dict[str, Any] = {
    "basis": Basis,
    "batch": Batch,
    "encoder": Encoder,
    "expansion": Expansion,
    "labels": Labels,
    "predictor": Predictor,
    "stream": Stream,
    "table": Table,
}
_COMPONENTS: dict[str, Any] = {
    "gaussian": Gaussian,
    "gaussian_mixture": GaussianMixture,
    "laplacian": Laplacian,
    "linear": Linear,
    "polynomial": Polynomial,
    "power_series": PowerSeries,
    "spline": Spline,
    "additive": Additive,
    "warped": Warped,
    "kernel_sum": Sum,
    "kernel_product": Product,
    "kernel_multiple": Scaled,
    "scheme_sum": SchemeSum,
}
_TAGS = {kind: tag for tag, kind in (_RECORDS | _COMPONENTS).items()}


class Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def members(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        return {
            name: self(value, f"{where}.{name}" if where else name)
            for name, value in values.items()
        }

    def __call__(self, value: Any, where: str) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | range):
            return [self(item, where) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self(list(value), where)}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": self.members(value, where)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiubU":
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.ndarray):
            return {"objects": self(value.tolist(), where)}
        if sparse.issparse(value):
            value = sparse.csr_array(value)
            return {
                "sparse": self([value.data, value.indices, value.indptr, list(value.shape)], where)
            }
        if isinstance(value, pd.Categorical):
            return {"categories": self([value.codes, value.categories.tolist()], where)}
        if isinstance(value, pd.DataFrame):
            return {
                "frame": self([[name, column.to_numpy()] for name, column in value.items()], where)
            }
        if isinstance(value, Region):
            return {"region": self(value.rule, where)}
        if (tag := _TAGS.get(type(value))) in _RECORDS:
            return {
                tag: self.members({f.name: getattr(value, f.name) for f in fields(value)}, where)
            }
        if tag is not None:
            return {tag: self.members(value.get_params(deep=False), where)}
        if isinstance(value, Scheme) and (name := name_of(value)):
            return {"scheme": [name, self.members(value.get_params(deep=False), where)]}
        raise InputError(f"Cannot save {where}: {_remedy(value)} Nothing was written.")


def _remedy(value: Any) -> str:
    if isinstance(value, Scheme):
        return (
            f"{type(value).__name__} has no name. "
            "Register it in the 'priorsvm.schemes' entry-point group."
        )
    if callable(value):
        return (
            "a model file holds no Python function. Use a rule string, "
            "a number or a built-in kernel."
        )
    return f"a model file cannot hold a {type(value).__name__}."


class Reader:
    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.arrays = arrays

    def members(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self(value) for name, value in values.items()}

    def __call__(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        match tag:
            case "float":
                return float(content)
            case "tuple":
                return tuple(self(content))
            case "dict":
                return self.members(content)
            case "array":
                return self.arrays[content]
            case "objects":
                return np.array(self(content), dtype=object)
            case "sparse":
                *parts, shape = self(content)
                matrix = sparse.csr_array(tuple(parts), shape=tuple(shape))
                matrix.check_format(full_check=True)
                return matrix
            case "categories":
                codes, categories = self(content)
                return pd.Categorical.from_codes(codes, pd.Index(categories, dtype=object))
            case "frame":
                return pd.DataFrame(dict(self(content)))
            case "region":
                return Region(content)
            case "scheme":
                return self._scheme(*content)
        return (_RECORDS | _COMPONENTS)[tag](**self.members(content))

    def _scheme(self, name: str, parameters: dict[str, Any]) -> Scheme:
        try:
            kind = scheme_class(name)
        except InputError as error:
            raise FileError(
                f"it needs the package that provides the scheme {name!r}. {error}"
            ) from None
        return kind(**self.members(parameters))
