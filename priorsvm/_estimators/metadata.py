"""Pass weights, counts and groups to any scikit-learn estimator, in the form that it takes."""

from __future__ import annotations

import inspect
from typing import ClassVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from priorsvm._data.table import TableLike
from priorsvm.exceptions import InputError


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
