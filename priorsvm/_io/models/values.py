"""Values as JSON plus plain arrays. Only the types named here can be written or rebuilt.

The tags are part of the model file format. Kernels and schemes go by their parameters.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.columns import as_pandas
from priorsvm._data.outliers import OutlierThreshold
from priorsvm._expressions.region import (
    ConditionIndicator,
    MissingIndicator,
    Region,
    RegionIndicator,
)
from priorsvm.exceptions import FileError, InputError
from priorsvm.kernels import (
    Boxes,
    ColumnScales,
    Gaussian,
    GaussianMixture,
    Laplacian,
    Linear,
    Polynomial,
    PowerSeries,
    Spline,
)
from priorsvm.kernels._base import Kernel, Product, Scaled, Sum
from priorsvm.kernels._learned import SoftBoxKernel, WarpedKernel
from priorsvm.kernels._standard import Regional, RegionIndicatorKernel
from priorsvm.schemes._base import Scheme, SchemeSum
from priorsvm.schemes._registry import name_of, scheme_class

Fields = dict[str, Any]  # a record as it is stored: values by name

_COMPONENTS: dict[str, type] = {
    "gaussian": Gaussian,
    "gaussian_mixture": GaussianMixture,
    "laplacian": Laplacian,
    "linear": Linear,
    "polynomial": Polynomial,
    "power_series": PowerSeries,
    "spline": Spline,
    "boxes": Boxes,
    "column_scales": ColumnScales,
    "soft_boxes": SoftBoxKernel,
    "regional": Regional,
    "stretched": RegionIndicatorKernel,
    "on_axes": WarpedKernel,
    "kernel_sum": Sum,
    "kernel_product": Product,
    "kernel_multiple": Scaled,
    "scheme_sum": SchemeSum,
}
_TAGS = {kind: tag for tag, kind in _COMPONENTS.items()}


def require(holds: object) -> None:
    """Stop reading a file that is damaged."""
    if not holds:
        raise ValueError("its parts do not fit together")


class Writer:
    """Spells values as JSON, and collects their arrays, to which the JSON refers by number."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def members(self, values: Fields, where: str = "") -> Fields:
        """Each value spelt. `where` is the record's own path, for error messages."""
        return {
            name: self(value, f"{where}.{name}" if where else name)
            for name, value in values.items()
        }

    def __call__(self, value: Any, where: str) -> Any:
        value = _plain(value)
        if value is pd.NA or value is pd.NaT:
            return None
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, datetime.date):
            return {"date": value.isoformat()}
        if isinstance(value, datetime.timedelta):
            return {"microseconds": value // datetime.timedelta(microseconds=1)}
        if isinstance(value, list | range):
            return [self(item, where) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self(list(value), where)}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": self.members(value, where)}
        if isinstance(value, Mapping):
            return {"pairs": self([list(pair) for pair in value.items()], where)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiubU":
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
            return {"objects": self(list(value), where)}  # `tolist` makes integers of some
        if isinstance(value, np.ndarray):
            return {"objects": self(value.tolist(), where)}
        if sparse.issparse(value):
            value = sparse.csr_array(value)
            return {
                "sparse": self([value.data, value.indices, value.indptr, list(value.shape)], where)
            }
        if isinstance(value, pd.Categorical):
            return {"categories": self([value.codes, value.categories.tolist()], where)}
        value = as_pandas(value, where)
        if isinstance(value, pd.DataFrame):
            columns = [[name, _cells(column)] for name, column in value.items()]
            return {"frame": self(columns, where)}
        if isinstance(value, ConditionIndicator):
            return {"gate": self([value.region, value.column], where)}
        if isinstance(value, RegionIndicator):
            return {"inside": self(value.region, where)}
        if isinstance(value, MissingIndicator):
            return {"gap": value.column}
        if isinstance(value, OutlierThreshold):
            return {"wild": [value.column, value.side, value.limit]}
        if isinstance(value, Region):
            return {"region": self(value.rule, where)}
        if tag := _TAGS.get(type(value)):
            return {tag: self.members(value.get_params(deep=False), where)}
        if isinstance(value, Scheme) and (name := name_of(value)):
            return {"scheme": [name, self.members(value.get_params(deep=False), where)]}
        raise InputError(f"Cannot save {where}: {_remedy(value)} Nothing was written.")


def _plain(value: Any) -> Any:
    """A numpy scalar as Python's. `item` would make an integer of a time in nanoseconds."""
    if isinstance(value, np.datetime64):
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value


def _cells(column: pd.Series) -> np.ndarray:
    """Categories and nullable types go as objects, since a gap would make their integers floats."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return np.array(list(column), dtype=object)


def _remedy(value: Any) -> str:
    if isinstance(value, Scheme):
        return (
            f"{type(value).__name__} has no name. "
            "Register it in the 'priorsvm.schemes' entry-point group."
        )
    if isinstance(value, Kernel):
        return "a model file holds no Python code, so it takes only the built-in kernels."
    if callable(value):
        return (
            "a model file holds no Python function. Use a rule string, "
            "a number or a built-in kernel."
        )
    return f"a model file cannot hold a {type(value).__name__}."


class Reader:
    """Undoes `Writer`. `old_types` gives the type for each tag that only older formats have."""

    def __init__(self, arrays: list[np.ndarray], old_types: Mapping[str, type]) -> None:
        self.arrays = arrays
        self.types = {**_COMPONENTS, **old_types}

    def members(self, values: Fields) -> Fields:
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
            case "date":
                return pd.Timestamp(content)
            case "microseconds":
                return pd.Timedelta(content, "us")
            case "tuple":
                return tuple(self(content))
            case "dict":
                return self.members(content)
            case "pairs":
                return dict(self(content))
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
            case "gate":
                return ConditionIndicator(*self(content))
            case "inside":
                return RegionIndicator(self(content))
            case "gap":
                return MissingIndicator(content)
            case "wild":
                return OutlierThreshold(*content)
            case "region":
                return Region(content)
            case "scheme":
                return self._scheme(*content)
        return self.types[tag](**self.members(content))

    def _scheme(self, name: str, parameters: Fields) -> Scheme:
        try:
            kind = scheme_class(name)
        except InputError as error:
            raise FileError(
                f"it needs the package that provides the scheme {name!r}. {error}"
            ) from None
        return kind(**self.members(parameters))
