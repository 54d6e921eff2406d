"""What all estimators share once fitted: their function, its certificate, and reading new rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import InputTags, Tags
from sklearn.utils.validation import check_is_fitted

from priorsvm._data.column_formats import ColumnFormat
from priorsvm._data.columns import as_pandas
from priorsvm._data.table import Table
from priorsvm._decision.policy import Policy
from priorsvm._inspection.explanation import common_shift, explain_scores
from priorsvm._model.expansion import KernelExpansion
from priorsvm._model.fit import Certificate
from priorsvm._model.panel import MulticlassPredictor
from priorsvm._model.predictor import Predictor
from priorsvm._solvers.dispatch import check_convergence
from priorsvm.kernels._standard import is_precomputed


class BaseKernelEstimator(BaseEstimator):
    """An estimator whose fit is a `Predictor`."""

    missing: str
    tol: float  # of those whose fit has a certificate
    _predictor: Predictor
    _file_columns: int | None = None  # of a training file that had no header
    _column_formats: Mapping[str, ColumnFormat] = MappingProxyType(
        {}
    )  # of a training file's columns

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_predictor")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = True
        tags.input_tags.allow_nan = self.missing == "impute"
        if is_precomputed(getattr(self, "kernel", "")):
            tags.input_tags = InputTags(pairwise=True, string=True)
        return tags

    @property
    def expansion_(self) -> KernelExpansion | list[KernelExpansion]:
        """The kernel terms that make up the score; with many classes, those of each fit."""
        check_is_fitted(self)
        predictor = self._predictor
        if isinstance(predictor, MulticlassPredictor):
            members = predictor.members.values()
            return [KernelExpansion._of(member, self._sign) for member in members]
        return KernelExpansion._of(predictor, self._sign)

    @property
    def coef_(self) -> np.ndarray:
        """For a linear kernel, the change in score per raw unit of each of `expansion_.columns`.

        The indicators of outliers have no entry.
        """
        check_is_fitted(self)
        encoder = self._predictor.encoder
        weights = self._sign * np.atleast_2d(self._predictor.raw_weights())
        indicators = enumerate(encoder.indicators, start=-len(encoder.indicators))
        of_outliers = [at for at, each in indicators if each in encoder.outliers.indicated]
        return np.delete(weights, of_outliers, axis=1)

    @property
    def intercept_(self) -> np.ndarray:
        """With a linear kernel, the constant that goes with `coef_`; with any other, the offset b.

        So `X @ coef_.T + intercept_` is `decision_function`, or for a regression `predict`, unless
        bounds, or costs that differ between rows, change it.
        """
        check_is_fitted(self)
        predictor = self._predictor
        if not hasattr(self, "coef_"):
            return self._sign * predictor.intercepts
        at_zero = predictor.intercepts - predictor.raw_weights() @ predictor.encoder.centre
        policy: Policy | None = getattr(self, "_policy", None)
        if policy is not None and not isinstance(predictor, MulticlassPredictor):
            at_zero += common_shift(policy, predictor.encoder.typical_row())
        return self._sign * at_zero

    def explain(self, X: Any) -> pd.DataFrame:
        """Split each row's score among the columns, as Shapley values.

        Returns
        -------
        DataFrame
            With the index of X. `base` is the mean score over the training columns, each drawn
            independently. A term for each column follows, and then `(bounds)` if the risk has
            stated bounds and `(costs)` if costs or caps differ between rows. Each row sums to
            `decision_function`, or for a regression to `predict`. `attrs["method"]` is "exact" or
            "sampled".
        """
        X = as_pandas(X)
        table = self._read(X)
        policy: Policy | None = getattr(self, "_policy", None)
        frame = explain_scores(self._predictor, policy, table, self._sign)
        if isinstance(X, pd.DataFrame):
            frame.index = X.index
        return frame

    def importances(self, X: Any) -> pd.Series:
        """The mean size of each column's term in `explain(X)`, the largest first."""
        terms = self.explain(X)[list(self._predictor.encoder.columns)]
        sizes = terms.abs().mean().rename("importance")
        sizes.attrs = terms.attrs
        return sizes.sort_values(ascending=False, kind="stable")

    @property
    def _sign(self) -> int:
        """What F is multiplied by, to point as scikit-learn's scores do."""
        return 1

    def _adopt(self, predictor: Predictor, certificate: Certificate | None) -> None:
        """Replace all of an earlier fit. Nothing is touched before a fit has succeeded."""
        if certificate is not None:
            max_iter = getattr(self, "max_iter", None)
            check_convergence(certificate.gap, certificate.solver, self.tol, max_iter)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._predictor = predictor
        self.n_features_in_ = len(predictor.encoder.given)
        if predictor.encoder.named:
            self.feature_names_in_ = np.array(predictor.encoder.given, dtype=object)
        if certificate is not None:
            if certificate.objective is not None:
                self.objective_ = certificate.objective
            self.duality_gap_ = certificate.gap
            self.solver_ = certificate.solver
            self.n_iter_ = max(int(certificate.iterations), 1)

    def _read(self, X: Any, read: Collection[str] | None = ()) -> Table:
        """New rows. `read` are further columns that a rule or a cost needs; None stands for all."""
        check_is_fitted(self)
        encoder = self._predictor.encoder.with_ignored(read)
        table = encoder.read_new(encoder.apply_formats(X, self._column_formats))
        encoder.warn_if_out_of_range(table.features)
        return table
