"""What the estimators share once fitted: reading new rows and predicting."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.labels import Labels
from priorsvm._data.table import Table, conform, is_dask
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import warn_of_imputed_rules
from priorsvm._problem.definition import Solution
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._costs import log_cost_ratio
from priorsvm.schemes._registry import as_scheme, make_scheme


class KernelModel(BaseEstimator):
    missing: str
    _predictor: Predictor
    _file_columns: int | None = None  # of a training file that had no header

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags

    def _adopt(self, predictor: Predictor) -> None:
        """Replace all of an earlier fit. Nothing is touched before a fit has succeeded."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._predictor = predictor
        self.n_features_in_ = len(predictor.encoder.columns)
        if predictor.encoder.named:
            self.feature_names_in_ = np.array(predictor.encoder.columns, dtype=object)

    def _record(self, solution: Solution) -> None:
        self.objective_ = float(solution.objective)
        self.duality_gap_ = float(solution.gap)
        self.solver_ = solution.solver
        self.n_iter_ = max(int(solution.iterations), 1)

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        encoder = self._predictor.encoder
        has_names = (
            X._named
            if isinstance(X, Table)
            else isinstance(X, pd.DataFrame) and isinstance(next(iter(X), 0), str)
        )
        table = encoder.read(X)
        if encoder.named and not has_names:
            warnings.warn(
                "X has no column names, but the training data had. Its columns are taken in the "
                "training order.",
                DataWarning,
                stacklevel=3,
            )
        encoder.warn_of_unseen(table)
        return table


def _is_logistic(model: Any) -> bool:
    if not getattr(model, "_logistic", model.loss == "logistic"):
        raise AttributeError('The hinge loss gives no probabilities. Fit with loss="logistic".')
    return True


class Classifier(ClassifierMixin, KernelModel):
    __metadata_request__fit: ClassVar = {"sample_weight": True, "confidence": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    scheme: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def set_params(self, **params: Any) -> Any:
        """Set parameters. `scheme__fn_cost` and the like also work on a scheme given by name."""
        scheme = params.get("scheme", self.scheme)
        nested = [name for name in params if name.startswith("scheme__")]
        if isinstance(scheme, str) and nested:
            own = {name.removeprefix("scheme__"): params.pop(name) for name in nested}
            params["scheme"] = make_scheme(scheme, **own)
        return super().set_params(**params)

    def _adopt_classifier(
        self, predictor: Predictor, scheme: Scheme, labels: Labels, logistic: bool
    ) -> None:
        self._adopt(predictor)
        self._labels, self._logistic = labels, logistic
        self.scheme_ = scheme
        self.classes_ = labels.classes
        self.pos_label_ = labels.positive_label
        self.intercept_ = np.array([labels.orientation * predictor.offset])

    def decision_function(self, X: Any, *, costs: Scheme | None = None) -> np.ndarray:
        """A score that is above 0 where `predict` gives `classes_[1]`.

        Under the logistic loss it is the log-odds plus the log of the row's cost ratio.
        `costs` is as in `predict`.
        """
        if is_dask(X):
            return self._on_workers("decision_function", X, costs=costs)
        return self._decision(X, costs) * self._labels.orientation

    def predict(self, X: Any, *, costs: Scheme | None = None) -> np.ndarray:
        """The class to act on. A tie goes to the positive class.

        Under the logistic loss a row is positive where risk·(cost of a miss) is at least
        (1 − risk)·(cost of a false alarm), so often at a risk well below one half.

        Parameters
        ----------
        X : array, data frame or sparse matrix
        costs : Scheme, optional
            Decide under this scheme's costs, with no refit. Only for the logistic loss.
        """
        if is_dask(X):
            return self._on_workers("predict", X, costs=costs)
        flagged = self._decision(X, costs) >= 0
        return self._labels.from_flags(flagged)

    @available_if(_is_logistic)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. These are risks: the costs do not enter."""
        if is_dask(X):
            return self._on_workers("predict_proba", X)
        table = self._read(X)
        log_odds = self._predictor(table) * self._labels.orientation
        return np.column_stack([expit(-log_odds), expit(log_odds)])

    def _decision(self, X: Any, costs: Scheme | None) -> np.ndarray:
        table = self._read(X)
        if not self._logistic:
            if costs is not None:
                raise InputError(
                    'A hinge model has its costs built in. Refit, or use loss="logistic".'
                )
            return self._predictor(table)
        scheme = self.scheme_ if costs is None else as_scheme(costs)
        if scheme._prevalence() not in (None, self.scheme_._prevalence()):
            raise InputError(
                "costs states another prevalence, which changes the risks. Refit with it."
            )
        encoder = self._predictor.encoder
        if encoder.impute and scheme.regions():
            warn_of_imputed_rules(
                scheme, conform(X, encoder.columns, list(encoder.categories), encoder.named)
            )
        return self._predictor(table) + log_cost_ratio(scheme, table)

    def _on_workers(self, method: str, X: Any, **arguments: Any) -> Any:
        from priorsvm._cluster.fitting import predict_on_workers

        check_is_fitted(self)
        return predict_on_workers(self, method, X, arguments)
