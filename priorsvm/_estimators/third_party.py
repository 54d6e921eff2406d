"""What other libraries' estimators take: categories, missing values, weights and constraints.

LightGBM and XGBoost are recognised by their modules' names, and never imported.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import InputTags, Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BasePriorEstimator
from priorsvm.exceptions import InputError

_CONSTRAINT_PARAMS = {  # each library's parameter, and then its aliases
    "lightgbm": ("monotone_constraints", "mc", "monotone_constraint", "monotonic_cst"),
    "xgboost": ("monotone_constraints",),
    "sklearn": ("monotonic_cst",),
}
# Parameters under which LightGBM's constraints can fail, unless they have a harmless value.
_LIGHTGBM_BREAKS_CONSTRAINTS = (
    *("linear_tree", "linear_trees", "zero_as_missing", "quant_train_renew_leaf", "path_smooth"),
    *("monotone_constraints_method", "monotone_constraining_method", "mc_method"),
    *("forcedsplits_filename", "forced_splits_filename", "forced_splits_file", "forced_splits"),
    "fs",
)
_HARMLESS = (None, False, "", "false", "-", "basic")
_FORBIDDEN_IN_NAMES = {"lightgbm": r'[][{}":,\s]', "xgboost": r"[][<]"}
# The parameters that weight classes, and the value besides None with which each does not.
_CLASS_WEIGHTS = {"class_weight": None, "scale_pos_weight": 1, "is_unbalance": False}
_CLASS_WEIGHTS |= {"unbalance": False, "unbalanced_sets": False}


def base_estimator(estimator: BaseEstimator) -> BaseEstimator:
    """The estimator inside any searches and calibrations, which pass X and y on unchanged."""
    if isinstance(estimator, FrozenEstimator):  # which has the attributes of the one inside
        return estimator
    if is_search(estimator) or isinstance(estimator, CalibratedClassifierCV | MetadataAdapter):
        return estimator if estimator.estimator is None else base_estimator(estimator.estimator)
    return estimator


def fitted_parts(fitted: BaseEstimator) -> Iterator[BaseEstimator]:
    """The fitted estimator, and all those that searches and calibrations have fitted inside it."""
    yield fitted
    if isinstance(fitted, CalibratedClassifierCV):
        for each in fitted.calibrated_classifiers_:
            yield from fitted_parts(each.estimator)
    elif isinstance(fitted, MetadataAdapter):
        yield from fitted_parts(fitted.estimator_)
    elif hasattr(fitted, "best_estimator_"):
        yield from fitted_parts(fitted.best_estimator_)


def _library(estimator: BaseEstimator) -> str:
    modules = {kind.__module__.partition(".")[0] for kind in type(estimator).__mro__}
    return next(iter(modules & {"lightgbm", "xgboost"}), "sklearn")


def input_tags(estimator: BaseEstimator) -> InputTags:
    estimator = base_estimator(estimator)
    return get_tags(estimator).input_tags if isinstance(estimator, BaseEstimator) else InputTags()


def takes_raw_columns(estimator: BaseEstimator) -> bool:
    """Whether it or a part of it encodes a table itself, or was fitted on one beforehand."""
    kinds = Pipeline | FrozenEstimator | BasePriorEstimator
    parts = estimator, *estimator.get_params().values()
    return input_tags(estimator).string or any(isinstance(part, kinds) for part in parts)


def takes_missing_values(estimator: BaseEstimator) -> bool:
    """Whether its tags say so, or in a pipeline those of the last step, or it has an imputer."""
    estimator = base_estimator(estimator)
    if isinstance(estimator, FrozenEstimator):
        return takes_missing_values(estimator.estimator)
    if not isinstance(estimator, Pipeline):
        return input_tags(estimator).allow_nan
    has_imputer = any("Imputer" in type(part).__name__ for part in estimator.get_params().values())
    return has_imputer or takes_missing_values(estimator[-1])


def is_frozen(estimator: BaseEstimator) -> bool:
    """Whether it, or a pipeline's last step, learns nothing from the rows given to `fit`."""
    if isinstance(estimator, Pipeline):
        return is_frozen(estimator[-1])
    return isinstance(estimator, FrozenEstimator)


def predicts_quickly(fitted: BaseEstimator) -> bool:
    """Whether it is a bare linear model, or trees. Others can take far longer for a row."""
    *_, last = fitted_parts(fitted)
    is_trees = _library(last) != "sklearn" or hasattr(last, "monotonic_cst")
    return not takes_raw_columns(last) and (is_trees or hasattr(last, "coef_"))


def max_categories(estimator: BaseEstimator) -> int | None:
    """How many it takes in a column of pandas' categorical dtype, if it takes such columns."""
    estimator = base_estimator(estimator)
    params = estimator.get_params(deep=False)
    if _library(estimator) == "lightgbm" or params.get("enable_categorical"):
        return np.iinfo(np.int32).max
    return None if params.get("categorical_features") is None else params.get("max_bins")


def accepted_names(estimator: BaseEstimator, names: Sequence[str]) -> list[str]:
    """Distinct column names, with an underscore for each character that its library refuses."""
    forbidden = _FORBIDDEN_IN_NAMES.get(_library(base_estimator(estimator)))
    accepted: dict[str, None] = {}
    for name in names:
        name = re.sub(forbidden, "_", name) if forbidden else name
        while name in accepted:
            name += "_"
        accepted[name] = None
    return list(accepted)


def accepted_labels(estimator: BaseEstimator, labels: np.ndarray) -> np.ndarray:
    """What stands for each of these distinct labels in its y. XGBoost takes only 0, 1, …"""
    estimator = base_estimator(estimator)
    if isinstance(estimator, Pipeline):
        return accepted_labels(estimator[-1], labels)
    return np.argsort(np.argsort(labels)) if _library(estimator) == "xgboost" else labels


# Class weights


def class_weight_param(estimator: object) -> str | None:
    """A parameter that weights the classes and so distorts its probabilities, if it has one."""
    if isinstance(estimator, CalibratedClassifierCV) or not isinstance(estimator, BaseEstimator):
        return None
    if isinstance(estimator, Pipeline):
        return class_weight_param(estimator[-1])
    params = estimator.get_params(deep=False)
    grids = params.get("param_grid") or params.get("param_distributions") or []
    for stated in [params, *([grids] if isinstance(grids, dict) else grids)]:
        for key, value in stated.items():
            name = key.rpartition("__")[2]
            is_set = name in _CLASS_WEIGHTS and value is not None
            if is_set and not np.all(value == _CLASS_WEIGHTS[name]):
                return name
    is_voting = isinstance(estimator, VotingClassifier)
    parts = dict(params["estimators"]).values() if is_voting else [params.get("estimator")]
    found = map(class_weight_param, [*parts, params.get("final_estimator")])
    return next(filter(None, found), None)


def weighting_first_class(estimator: BaseEstimator) -> tuple[BaseEstimator, float]:
    """A clone and a factor for all weights, which move `scale_pos_weight` to `classes_[0]`."""
    for key, value in estimator.get_params().items():
        if key.endswith("scale_pos_weight") and value:
            return clone(estimator).set_params(**{key: 1 / value}), value
    return estimator, 1.0


# Monotonic constraints


def why_not_monotonic(estimator: BaseEstimator, is_sparse: bool) -> str | None:
    """Why the estimator cannot be made to keep a monotonic constraint, or None if it can."""
    estimator = base_estimator(estimator)
    name, library = type(estimator).__name__, _library(estimator)
    params = estimator.get_params(deep=False)
    if isinstance(estimator, FrozenEstimator):
        return "a frozen estimator is not fitted again"
    if isinstance(estimator, Pipeline):
        return "a pipeline's steps may reorder or transform the columns"
    if library == "sklearn" and "monotonic_cst" not in params:
        return f"{name} has no monotonic constraints"
    breaking = []
    if library == "lightgbm":
        breaking = [key for key in _LIGHTGBM_BREAKS_CONSTRAINTS if params.get(key) not in _HARMLESS]
    elif library == "xgboost":
        if is_sparse:
            return f"{name} takes the zeros of a sparse matrix as missing values"
        if params["booster"] == "gblinear":
            breaking = ["booster"]
        elif pd.notna(params["missing"]):
            breaking = ["missing"]
    if breaking:
        return f"{name} keeps no monotonic constraint with {breaking[0]}={params[breaking[0]]!r}"
    return None


def monotonic_signs(estimator: BaseEstimator, columns: Sequence[str]) -> dict[str, int]:
    """The constraints that are set on it: 1 where the probability of `classes_[1]` rises, or −1."""
    estimator = base_estimator(estimator)
    params = estimator.get_params(deep=False)
    key = _constraint_params(estimator)[0]
    stated = params.get(key)
    if isinstance(stated, str):
        stated = re.findall(r"-?\d", stated)
    if stated is None or not len(stated):
        return {}
    if not isinstance(stated, dict) and len(stated) <= len(columns):
        stated = dict(zip(columns, stated, strict=False))
    if not (isinstance(stated, dict) and stated.keys() <= set(columns)):
        raise InputError(
            f"{key} of {type(estimator).__name__} does not match its {len(columns)} columns. "
            'Correct it, or state the constraints with the scheme "monotone".'
        )
    return {name: int(sign) for name, sign in stated.items() if int(sign)}


def with_monotonic_signs(estimator: BaseEstimator, signs: Sequence[int]) -> BaseEstimator:
    """A clone with this constraint on each column, in place of any that it had."""
    estimator = clone(estimator)
    base = base_estimator(estimator)
    value: Any = tuple(signs) if _library(base) == "xgboost" else list(signs)
    base.set_params(**dict.fromkeys(_constraint_params(base), value))
    return estimator


def _constraint_params(estimator: BaseEstimator) -> list[str]:
    """The parameter's names under which it has a value, or else the main one."""
    keys, params = _CONSTRAINT_PARAMS[_library(estimator)], estimator.get_params(deep=False)
    return [key for key in keys if params.get(key) is not None] or [keys[0]]


def is_search(model: BaseEstimator) -> bool:
    return hasattr(model, "refit") and hasattr(model, "estimator")


def keyword_for(model: BaseEstimator, name: str) -> str | None:
    """The argument of the model's `fit` by which this metadata arrives, if there is one."""
    if has_fit_parameter(model, name):
        return name
    if get_config()["enable_metadata_routing"]:  # which refuses what nobody has asked for
        return name if get_routing_for_object(model).consumes("fit", [name]) else None
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        inner = keyword_for(last, name)
        return inner and f"{step}__{inner}"
    if is_search(model):
        return name if name == "groups" else keyword_for(model.estimator, name)
    takes_any = inspect.getfullargspec(inspect.unwrap(model.fit)).varkw is not None
    return name if takes_any and name == "sample_weight" else None


def fit_params(
    model: BaseEstimator,
    weight: np.ndarray | None,
    counts: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The arguments for the model's `fit`. One that knows no counts gets them in its weights."""
    # A search would split a row's cases as a whole, and score them as one.
    if counts is not None and (is_search(model) or not keyword_for(model, "counts")):
        weight, counts = counts * (1.0 if weight is None else weight), None
    if weight is not None and (weight == 1).all():
        weight = None
    if weight is not None and not keyword_for(model, "sample_weight"):
        raise InputError(
            f"{type(model).__name__} takes no sample_weight, and so neither weights nor counts. "
            "Under metadata routing, ask for it with set_fit_request."
        )
    given = {"sample_weight": weight, "counts": counts, "groups": groups}
    return {
        keyword: values
        for name, values in given.items()
        if values is not None and (keyword := keyword_for(model, name))
    }


class MetadataAdapter(ClassifierMixin, BaseEstimator):
    """The classifier with a `fit` that names its metadata, as `CalibratedClassifierCV` needs.

    Here `sample_weight` is that of all a row's cases, since the calibration reads it too.
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "counts": True, "groups": True}

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def fit(
        self,
        X: TableLike,
        y: np.ndarray,
        sample_weight: np.ndarray,
        counts: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> MetadataAdapter:
        params = fit_params(self.estimator, sample_weight / counts, counts, groups)
        self.estimator_ = clone(self.estimator).fit(X, y, **params)
        self.classes_ = self.estimator_.classes_
        return self

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: TableLike) -> np.ndarray:
        return self.estimator_.decision_function(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict_proba(X)

    def predict(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict(X)
