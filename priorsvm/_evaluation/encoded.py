"""Another library's classifier, on a table with text, dates or gaps."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from priorsvm._data.conversion import as_table
from priorsvm._data.encoder import Encoder
from priorsvm._data.table import TableLike
from priorsvm._model.routing import fit_params
from priorsvm._model.training import read_weights


class Encoded(ClassifierMixin, BaseEstimator):
    """The classifier gets the rows in one of three forms.

    "raw" is as they came. "numbers" has the numbers as given, with gaps filled in, and then an
    indicator for each category. "scaled" is the same, standardised.
    """

    def __init__(self, estimator: BaseEstimator, form: str) -> None:
        self.estimator = estimator
        self.form = form

    def fit(
        self,
        X: TableLike,
        y: np.ndarray,
        sample_weight: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        counts: np.ndarray | None = None,
    ) -> Encoded:
        self.encoder_ = None
        if self.form != "raw":
            weight = read_weights(sample_weight, len(y), counts)
            self.encoder_ = encoder_for(X, weight, standardize=self.form == "scaled")
        arguments = fit_params(self.estimator, sample_weight, counts, groups)
        self.estimator_ = clone(self.estimator).fit(self.rows(X), y, **arguments)
        self.classes_ = np.asarray(getattr(self.estimator_, "classes_", np.unique(y)))
        return self

    def rows(self, X: TableLike) -> TableLike:
        """What the classifier is given."""
        return X if self.encoder_ is None else self.encoder_(self.encoder_.read(X))

    def predict(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict(self.rows(X))

    def predict_proba(self, X: TableLike) -> np.ndarray:
        return self.estimator_.predict_proba(self.rows(X))


def encoder_for(X: TableLike, weight: np.ndarray | None, standardize: bool) -> Encoder:
    """An encoder of these training rows, which fills in gaps."""
    table = as_table(X)
    return Encoder.imputing(table, np.ones(len(table)) if weight is None else weight, standardize)
