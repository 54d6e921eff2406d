"""Turn the contents of older model files into today's format.

Release 0.1 wrote format 1, which is restated as format 2. Release 0.2 wrote format 2.
"""

import operator
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from priorsvm._data.categories import as_categorical
from priorsvm._data.column_formats import ColumnFormat, attached_formats
from priorsvm._data.encoder import Encoder
from priorsvm._data.summary import is_too_wide
from priorsvm._data.table import TableLike, table_from_fields
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.svr import PriorSVR
from priorsvm._expressions.region import Region
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import WarpedKernel
from priorsvm.kernels._standard import Gaussian
from priorsvm.schemes._base import balanced_sum
from priorsvm.schemes._rate_constraints import RateLimit
from priorsvm.schemes._registry import as_scheme

Fields = dict[str, Any]  # a record as it is stored: values by name

_BETWEEN_FACTORS = 10  # half way from 1 to 100, on a logarithmic scale


def migrate(model: BaseKernelEstimator, state: Fields, version: int) -> Fields:
    """Today's state, from that of format 1 or 2. The model's fitted attributes are updated too."""
    del model.__dict__["intercept_"]  # it follows from the function
    if version == 1:
        state = _from_format_1(state)
    if isinstance(model, PriorSVR) and not hasattr(model, "scheme_"):  # it took no knowledge
        model.scheme_, model.knowledge_ = as_scheme(model.scheme), []
    return _from_format_2(state)


def _renamed(stored: Fields, **old_names: str) -> Fields:
    """The record with further keys, which repeat the values of these old ones."""
    return stored | {new: stored[old] for new, old in old_names.items()}


# Format 2


def _from_format_2(old: Fields) -> Fields:
    added = {"na_values": (), "sheet": None}
    state = {
        "encoder": _encoder(old["encoder"]),
        "rounds_categories": old["encoder"]["rounds_categories"],
        "function": _renamed(old, intercept="offset"),
        "file_columns": old["file_columns"],
        "column_formats": {name: each | added for name, each in old["readings"].items()},
        "core_points": old.get("cores"),
        "is_log": False,
    }
    if "members" in old:
        state["members"] = {f["sides"]: _renamed(f, intercept="offset") for f in old["members"]}
    if "classes" in old:
        state["labels"] = old | {"order": None}
        state["policy"] = {
            "has_proba": old["gives_risks"],
            "multipliers": [each | {"constraint": _rate_limit(each)} for each in old["tolls"]],
            "thresholds": [{"margin": margin} for margin in old["pledges"]],
            "score_constraints": (),
            "capacity_first": bool(old["tolls"]) and not old["pledges"],
            "negative_action": old["mildest_action"] or 0,
            "positive_action": None,  # so every other action predicts positive
        }
    if stream := old.get("stream"):
        if rows := stream["opening"]:
            table = _renamed(rows, categoricals="texts", imputed="filled", time_types="clocks")
            ignored = roles["carried"] if (roles := old["encoder"]["roles"]) else ()
            table |= {"narrow_dtypes": {}, "column_labels": (), "ignored": ignored}
            rows = rows | {"table": table_from_fields(table), "y": rows["signs"]}
        state["stream"] = stream | {"basis": stream, "initial_rows": rows}
    return state


def _encoder(old: Fields) -> Fields:
    ranges, background, roles = old["ranges"], old["background"], old["roles"]
    if ranges is None:  # fitted by release 0.1, or on a precomputed kernel
        ranges = dict.fromkeys(["low", "high"], np.full(len(old["fill"]), np.nan))
    if background is None and not is_too_wide(old["columns"], old["sparse"]):
        background = _background_of_means(old)  # release 0.2 kept none for three or more classes
    if roles:
        roles = _renamed(roles, categories="ignored_categories", time_types="ignored_clocks")
        roles = _renamed(roles, ignored_in_use="carried")
        roles |= {"learned": old["columns"], "named": old["named"], "column_labels": ()}
    return _renamed(old, is_sparse="sparse", time_types="clocks", computed_features="flags") | {
        "column_labels": (),
        "handle_unknown": "ignore",
        "pooled": dict.fromkeys(old["pooled"], "other"),
        "ranges": ranges | {"is_sparse": old["sparse"]},
        "outliers": {"thresholds": (), "indicated": (), "clipped": (), "on_trend": ()},
        "background": background and _renamed(background, category_shares="text_shares"),
        "roles": roles,
    }


def _background_of_means(encoder: Fields) -> Fields:
    """A background with one bin for each numeric column, since only the means were stored."""
    means = encoder["fill"]
    category_shares = {}
    start = len(means)
    for name, known in encoder["categories"].items():
        shares = encoder["centre"][start : start + len(known)]  # the mean of a one-hot column
        # What was not centred is unknown, and counts towards the most frequent category.
        category_shares[name] = np.hstack([1 - shares[1:].sum(), shares[1:], 0])
        start += len(known)
    return {
        "values": np.column_stack([means, np.full(len(means), np.nan)]),
        "shares": np.tile([1.0, 0.0], (len(means), 1)),
        "text_shares": category_shares,
    }


def _rate_limit(old: Fields) -> RateLimit:
    region = old["region"]
    if not isinstance(region, Region | None):
        raise TypeError("a rate constraint has no region")
    return RateLimit({1: "miss", -1: "false_alarm"}[old["label"]], float(old["share"]), region)


# Format 1


def _from_format_1(old: Fields) -> Fields:
    predictor = old["predictor"]
    encoder = _renamed(predictor["encoder"], sparse="is_sparse")
    encoder |= {"rounds_categories": True, "orders": {}, "clocks": {}, "pooled": (), "flags": ()}
    expansions = [_renamed(each, coefficients="coef") for each in predictor["expansions"]]
    state = {
        "encoder": encoder | {"ranges": None, "background": None, "roles": None},
        "expansions": [each | {"along": None} for each in expansions],
        "offset": predictor["offset"],
        "precomputed_norm": None,
        "file_columns": old.get("file_columns"),
        "readings": {},
    }
    if "labels" in old:  # rate constraints were part of the fit, so they have no multipliers
        state |= old["labels"] | {"gives_risks": old["logistic"]}
        state |= {"tolls": [], "pledges": [], "mildest_action": None}
    if stream := old.get("stream"):
        if rows := stream["opening"]:
            table = _renamed(rows["table"], named="_named", numbers="_numbers", texts="_texts")
            rows = _renamed(rows, signs="y") | table | {"filled": None, "orders": {}, "clocks": {}}
        state["stream"] = stream | stream["basis"] | {"opening": rows}
    return state


# Two kernels of format 1, which a model that was saved again in format 2 may hold too. They turn
# into current kernels when the loader resolves them, once the number of features is known.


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
        if not 0 < self.columns <= n_features:
            raise ValueError("the kernel has other columns than the rows")
        identity = sparse.eye_array(n_features, format="csr")
        parts: list[Kernel] = [
            WarpedKernel(Gaussian(0.5), identity[[j]], []) for j in range(self.columns)
        ]
        return balanced_sum(parts, operator.add)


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

    def _convert(self, values: pd.Series, name: str) -> pd.Categorical:
        return as_categorical(values, self.categories[name], rounded_category_name)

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


# For each tag that only older formats have: today's tag, or a class that goes by its parameters.
OLD_TAGS: dict[str, str | type] = {
    "gate": "condition_indicator",
    "inside": "region_indicator",
    "gap": "missing_indicator",
    "stretched": "region_indicator_kernel",
    "on_axes": "warped_kernel",
    "warped": Format1Warped,
    "additive": Format1Additive,
    # Format 1 wrapped each record in a tag.
    **dict.fromkeys(["basis", "batch", "encoder", "expansion", "labels", "predictor"], "dict"),
    **dict.fromkeys(["stream", "table"], "dict"),
}
