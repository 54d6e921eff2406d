"""The reader of format 1, which release 0.1 wrote. It states that format as format 2.

Format 1 wrapped each record in a tag, as in {"encoder": {...}}, and had two kernels of its own.
A model that was loaded from it and saved in format 2 may hold those too. They turn into current
kernels when the loader resolves them, at which point the number of features is known.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.categories import as_categorical
from priorsvm._data.column_formats import ColumnFormat, attached_formats
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import TableLike
from priorsvm._io.models.values import Fields, require
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import WarpedKernel
from priorsvm.kernels._standard import Gaussian


class Format1Warped(Kernel):
    """A kernel on rows whose leading columns each pass through a piecewise-linear map."""

    def __init__(self, kernel: Kernel, knots: list[np.ndarray]) -> None:
        self.kernel = kernel
        self.knots = knots

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        identity = sparse.eye_array(n_features, format="csr")
        return WarpedKernel(self.kernel._resolved(scale, n_features), identity, self.knots)


class Format1Additive(Kernel):
    """Σ exp(−(x_j − y_j)²/2) over the leading `columns`."""

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        require(0 < self.columns <= n_features)
        identity = sparse.eye_array(n_features, format="csr")
        return _sum([WarpedKernel(Gaussian(0.5), identity[[j]], []) for j in range(self.columns)])


def _sum(kernels: list[Kernel]) -> Kernel:
    """A balanced tree, so that many terms do not nest deeply."""
    half = len(kernels) // 2
    return _sum(kernels[:half]) + _sum(kernels[half:]) if half else kernels[0]


_BETWEEN_FACTORS = 10  # half way from 1 to 100, on a logarithmic scale
_RECORD_TAGS = ("basis", "batch", "encoder", "expansion", "labels", "predictor", "stream", "table")
KERNEL_TYPES: dict[str, type] = {"warped": Format1Warped, "additive": Format1Additive}
TYPES = KERNEL_TYPES | dict.fromkeys(_RECORD_TAGS, dict)


def rounded_category_name(value: Any) -> str:
    """A category's name in release 0.1, where True and long integers went through a float."""
    if isinstance(value, Real | np.bool_) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)


class Format1Encoder(Encoder):
    """Reads new rows as release 0.1 did, so that they still match its models.

    That release knew no interval labels, read a workbook's 12% as 0.12, and dropped other percent
    signs without recording it.
    """

    def _match(self, values: pd.Series, known: Sequence[str]) -> pd.Categorical:
        return as_categorical(values, known, rounded_category_name)

    def apply_formats(self, X: TableLike, formats: Mapping[str, ColumnFormat]) -> TableLike:
        percent = [name for name, own in attached_formats(X).items() if own.unit == "%"]
        fractions = {name: X[name] / 100 for name in percent if self.was_in_fractions(X[name])}
        return super().apply_formats(X.assign(**fractions) if fractions else X, formats)

    def was_in_fractions(self, percentages: pd.Series) -> bool:
        """A training mean of 0.4 may also have been 0.4%, so the new values' size decides."""
        if not super().was_in_fractions(percentages):
            return False
        mean = abs(self.fill[self.numeric_columns.index(percentages.name)])
        return not percentages.abs().mean() < _BETWEEN_FACTORS * mean


def upgraded(state: Fields) -> Fields:
    """The fields of format 2, from the manifest's "state"."""
    predictor = state["predictor"]
    fields = {
        "encoder": _encoder(predictor["encoder"]),
        "expansions": [_expansion(expansion) for expansion in predictor["expansions"]],
        "offset": predictor["offset"],
        "precomputed_norm": None,
        "file_columns": state.get("file_columns"),
        "readings": {},
    }
    if "labels" in state:
        fields["classes"] = state["labels"]["classes"]
        fields["positive"] = state["labels"]["positive"]
        fields["gives_risks"] = state["logistic"]
        fields["tolls"] = []  # caps were constraints on the fit
        fields["pledges"] = []
        fields["mildest_action"] = None
    if "stream" in state:
        fields["stream"] = _stream(state["stream"])
    return fields


def _encoder(stored: Fields) -> Fields:
    return {
        "columns": stored["columns"],
        "named": stored["named"],
        "sparse": stored["is_sparse"],
        "impute": stored["impute"],
        "fill": stored["fill"],
        "categories": stored["categories"],
        "rounds_categories": True,
        "orders": {},
        "clocks": {},
        "pooled": (),
        "ranges": None,
        "centre": stored["centre"],
        "scale": stored["scale"],
        "gamma": stored["gamma"],
        "flags": (),
        "background": None,
        "roles": None,
    }


def _expansion(stored: Fields) -> Fields:
    return {
        "kernel": stored["kernel"],
        "centres": stored["centres"],
        "coefficients": stored["coef"],
        "along": None,
    }


def _stream(stored: Fields) -> Fields:
    basis = stored["basis"]
    return {
        "kernel": basis["kernel"],
        "centres": basis["centres"],
        "factor": basis["factor"],
        "iterates": stored["iterates"],
        "steps": stored["steps"],
        "weight": stored["weight"],
        "positive_weight": stored["positive_weight"],
        "opening": stored["opening"] and _opening(stored["opening"]),
    }


def _opening(stored: Fields) -> Fields:
    table = stored["table"]
    return {
        "columns": table["columns"],
        "named": table["_named"],
        "numbers": table["_numbers"],
        "texts": table["_texts"],
        "filled": None,
        "orders": {},
        "clocks": {},
        "signs": stored["y"],
        "weight": stored["weight"],
        "confidence": stored["confidence"],
    }
