"""How a model file spells values: JSON, with a tag for each type that JSON lacks.

The quoted tags are the file format. Only the types named here can be written or rebuilt. Arrays
are stored apart, and go by their numbers.
"""

import datetime
import math
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.columns import as_pandas
from priorsvm._data.outliers import OutlierThreshold
from priorsvm._data.table import Table, table_from_fields, table_to_fields
from priorsvm._expressions.formula import Formula, FormulaFeature
from priorsvm._expressions.region import (
    ConditionIndicator,
    MissingIndicator,
    Region,
    RegionIndicator,
)
from priorsvm._io.models.migrations import Fields
from priorsvm._io.models.schema import tuned_kernel_from_parts, tuned_kernel_parts
from priorsvm._model.settings import TunedKernel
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
from priorsvm.kernels._standard import ProjectedLinear, Regional, RegionIndicatorKernel
from priorsvm.schemes._base import Scheme, SchemeSum
from priorsvm.schemes._registry import name_of, scheme_class


def _sparse_parts(matrix: sparse.sparray) -> list[object]:
    matrix = matrix.tocsr()
    return [matrix.data, matrix.indices, matrix.indptr, list(matrix.shape)]


def _sparse_matrix(parts: list) -> sparse.csr_array:
    matrix = sparse.csr_array(tuple(parts[:3]), shape=tuple(parts[3]))
    matrix.check_format(full_check=True)
    return matrix


def _frame_columns(frame: pd.DataFrame) -> list[list[object]]:
    """Categories and nullable types go as objects, or missing values would make integers floats."""
    return [
        [name, own.to_numpy() if isinstance(own.dtype, np.dtype) else np.array([*own], object)]
        for name, own in frame.items()
    ]


_MICROSECOND = datetime.timedelta(microseconds=1)
# For each tag: the type, how to take a value apart, and how to put it together.
_CODECS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),  # only if it is not finite
    "date": (datetime.date, lambda date: date.isoformat(), pd.Timestamp),
    "microseconds": (
        datetime.timedelta,
        lambda span: span // _MICROSECOND,
        lambda count: pd.Timedelta(count, "us"),
    ),
    "tuple": (tuple, list, tuple),
    "pairs": (Mapping, lambda mapping: [list(pair) for pair in mapping.items()], dict),
    "objects": (
        np.ndarray,  # `tolist` would make integers of some times
        lambda array: list(array) if array.dtype.kind in "mM" else array.tolist(),
        lambda items: np.array(items, object),
    ),
    "sparse": (sparse.sparray | sparse.spmatrix, _sparse_parts, _sparse_matrix),
    "categories": (
        pd.Categorical,
        lambda values: [values.codes, values.categories.tolist()],
        lambda parts: pd.Categorical.from_codes(parts[0], pd.Index(parts[1], dtype=object)),
    ),
    "frame": (pd.DataFrame, _frame_columns, lambda columns: pd.DataFrame(dict(columns))),
    "rows": (Table, table_to_fields, table_from_fields),
    "region": (Region, lambda region: region.rule, Region),
    "region_indicator": (RegionIndicator, lambda each: each.region, RegionIndicator),
    "missing_indicator": (MissingIndicator, lambda each: each.column, MissingIndicator),
    "condition_indicator": (
        ConditionIndicator,
        lambda each: [each.region, each.column],
        lambda parts: ConditionIndicator(*parts),
    ),
    "formula_feature": (
        FormulaFeature,
        lambda each: [each.formula.text, *astuple(each)[1:]],
        lambda parts: FormulaFeature(Formula(parts[0]), *parts[1:]),
    ),
    "tuned_kernel": (TunedKernel, tuned_kernel_parts, tuned_kernel_from_parts),
    "outlier_threshold": (
        OutlierThreshold,
        lambda each: [each.column, each.side, each.limit],
        lambda parts: OutlierThreshold(*parts),
    ),
}
# These go by their parameters, as does any registered scheme.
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
    "region_indicator_kernel": RegionIndicatorKernel,
    "warped_kernel": WarpedKernel,
    "projected_linear": ProjectedLinear,
    "kernel_sum": Sum,
    "kernel_product": Product,
    "kernel_multiple": Scaled,
    "scheme_sum": SchemeSum,
}
_COMPONENT_TAGS = {kind: tag for tag, kind in _COMPONENTS.items()}


class ValueWriter:
    """Spells values as JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, int] = {}  # by identity, as a tuned kernel is in two places

    def members(self, values: Fields, where: str = "") -> Fields:
        """`where` is the path to these values, for error messages."""
        return {key: self(value, f"{where}.{key}".lstrip(".")) for key, value in values.items()}

    def __call__(self, value: Any, where: str) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):  # `item` makes integers of some
            value = pd.Timestamp(value) if value.dtype.kind == "M" else pd.Timedelta(value)
        elif isinstance(value, np.generic):
            value = value.item()
        if value is None or value is pd.NA or value is pd.NaT:
            return None
        if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, list | range):
            return [self(item, where) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": self.members(value, where)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiubU":
            number = self._numbers.setdefault(id(value), len(self.arrays))
            if number == len(self.arrays):
                self.arrays.append(value)
            return {"array": number}
        if tag := _COMPONENT_TAGS.get(type(value)):
            return {tag: self.members(value.get_params(deep=False), where)}
        if isinstance(value, Scheme) and (name := name_of(value)):
            return {"scheme": [name, self.members(value.get_params(deep=False), where)]}
        value = as_pandas(value, where)
        for tag, (kind, take_apart, _) in _CODECS.items():
            if isinstance(value, kind):
                return {tag: self(take_apart(value), where)}
        raise InputError(f"Cannot save {where}: {_remedy(value)} Nothing was written.")


def _remedy(value: object) -> str:
    name = type(value).__name__
    if isinstance(value, Scheme):
        return f"{name} has no name. Register it in the 'priorsvm.schemes' entry-point group."
    if isinstance(value, Kernel):
        return "a model file holds no Python code, so it takes only the built-in kernels."
    if callable(value):
        return "a model file holds no Python function. Use a rule, a number or a built-in kernel."
    return f"a model file cannot hold a {name}."


@dataclass(frozen=True)
class ValueReader:
    """The inverse of `ValueWriter`."""

    arrays: list[np.ndarray]
    old_tags: Mapping[str, str | type]  # for each, today's tag or a class that goes by parameters

    def members(self, values: Fields) -> Fields:
        return {name: self(value) for name, value in values.items()}

    def __call__(self, stored: Any) -> Any:
        if isinstance(stored, list):
            return [self(item) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        match self.old_tags.get(tag, tag):
            case "dict":
                return self.members(content)
            case "array":
                return self.arrays[content]
            case "scheme":
                name, parameters = content
                return _installed_scheme(name)(**self.members(parameters))
            case str(tag) if tag in _CODECS:
                _, _, put_together = _CODECS[tag]
                return put_together(self(content))
            case tag:
                return (_COMPONENTS[tag] if isinstance(tag, str) else tag)(**self.members(content))


def _installed_scheme(name: str) -> type[Scheme]:
    try:
        return scheme_class(name)
    except InputError as error:
        raise FileError(
            f"it needs the package that provides the scheme {name!r}. {error}"
        ) from None
