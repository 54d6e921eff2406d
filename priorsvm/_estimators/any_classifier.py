"""The policy, on another library's risks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.checks import check_choice
from priorsvm._data.column_formats import attached_formats, with_na_values
from priorsvm._data.columns import is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._data.table import Table
from priorsvm._estimators.decider import BasePolicyClassifier
from priorsvm._tuning.borrowing import Borrowed, Terms
from priorsvm.exceptions import InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._clamp import Clamp
from priorsvm.schemes._compiled import compile_scheme
from priorsvm.schemes._registry import as_scheme


class PriorClassifier(MetaEstimatorMixin, BasePolicyClassifier):
    """Costs, actions, caps, guarantees and bounds on the risks of any scikit-learn classifier.

    It takes the classifier's probabilities, the *risks*, and makes the cheapest decisions under the
    scheme. Directions, rules and confidences need a fit of our own, and are refused.

    Parameters
    ----------
    estimator : classifier
        It is cloned, and gets the columns as they came, less those that are ignored.
    scheme : str or Scheme
    calibration : {None, "sigmoid", "isotonic"}
        Correct its risks on held-out folds, by scikit-learn's `CalibratedClassifierCV`.
    ignore : list of str or int, optional
        Columns that rules and costs may read, but that the classifier never sees.
    missing : {"error", "impute"}
        For missing values in the columns that rules and costs read. The classifier gets them
        unfilled.
    pos_label : optional
        The class that costs and rules call positive. By default the one that sorts last.

    Attributes
    ----------
    estimator_ : classifier
        The fitted clone, inside its calibration if there is one.
    classes_ : ndarray
    pos_label_ : label
    scheme_ : Scheme
    knowledge_ : list of dict

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from priorsvm import make_scheme
    >>> X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    >>> model = PriorClassifier(LogisticRegression(), make_scheme("lin", fn_cost=3)).fit(X, y)
    >>> model.predict(X).tolist()
    [0, 1, 1, 1]
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True, "counts": True}

    _borrowed: Borrowed

    def __init__(
        self,
        estimator: BaseEstimator,
        scheme: str | Scheme = "original",
        *,
        calibration: str | None = None,
        ignore: Ignore = None,
        missing: str = "error",
        pos_label: object = None,
    ) -> None:
        self.estimator = estimator
        self.scheme = scheme
        self.calibration = calibration
        self.ignore = ignore
        self.missing = missing
        self.pos_label = pos_label

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorClassifier:
        """Fit the classifier. The arguments are those of `PriorSVC.fit`."""
        if is_dask(X):
            raise InputError("PriorClassifier needs the rows in memory. Call X.compute().")
        scheme = as_scheme(self.scheme)
        if self.calibration is not None:
            check_choice("calibration", self.calibration, ["sigmoid", "isotonic"])
        terms = Terms(
            scheme=compile_scheme(scheme),
            estimator=self.estimator,
            calibration=self.calibration,
            ignore=self.ignore,
            impute=check_choice("missing", self.missing, ["error", "impute"]) == "impute",
            pos_label=self.pos_label,
        )
        borrowed, self._policy, self.knowledge_ = terms.fit(X, y, sample_weight, groups, counts)
        roles = borrowed.intake.roles
        self._borrowed = borrowed
        self._labels = borrowed.labels
        self._column_formats = attached_formats(X)
        self.estimator_ = borrowed.classifier
        self.scheme_ = scheme
        self.classes_ = borrowed.labels.classes
        self.pos_label_ = borrowed.labels.positive_label
        self.n_features_in_ = len(roles.given)
        self.__dict__.pop("feature_names_in_", None)
        if roles.named:
            self.feature_names_in_ = np.array(roles.given, dtype=object)
        return self

    @property
    def _clamp(self) -> Clamp:
        return self._borrowed.clamp

    def _raw_predict(self, X: Any, read: Collection[str] | None = ()) -> tuple[Table, np.ndarray]:
        check_is_fitted(self)
        intake = self._borrowed.intake
        X = with_na_values(X, self._column_formats, intake.roles.given)
        features = intake.features(X)
        own = self._policy.scheme.columns
        table = intake.table(X, None if own is None or read is None else [*own, *read])
        return table, self._borrowed(features, table)
