"""What the regressors share: the reading of their targets, and `predict`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from priorsvm._data.checks import require_rows
from priorsvm._data.diagnostics import outliers_are_clustered
from priorsvm._data.outliers import MAX_OUTLIER_SHARE, MAX_SENTINELS, Histogram, format_values
from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._model.fit_input import FitInput
from priorsvm._model.settings import Settings
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.schemes._compiled import CompiledScheme, compile_scheme

_ROUNDING = 1e-9


class BaseKernelRegressor(RegressorMixin, BaseKernelEstimator):
    """An estimator whose F is the prediction, or the logarithm of that."""

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["sample_weight", "confidence", "groups", "counts"], True
    )
    __metadata_request__score: ClassVar = {"sample_weight": True}

    _is_log = False  # `log_target`, as it was at the fit

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n_samples,)
            In the units of y, also with `log_target`, and within any stated bounds.
        """
        F = self._raw_predict(X)[1]
        return np.exp(F) if self._is_log else F

    def _share_fit(self, other: Any) -> None:
        super()._share_fit(other)
        self._is_log = other._is_log

    @property
    def _fitted_scheme(self) -> CompiledScheme:
        return compile_scheme(self.scheme_).for_regression(self._is_log)


def read_regression_input(
    settings: Settings,
    X: TableLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    sets_scale: bool,
    **metadata: Any,
) -> FitInput:
    """The arguments of `fit`, with y as F is to model it."""
    data = settings.read_input(X, y, sample_weight, "continuous", **metadata)
    if not settings.log_target:
        return _without_outlying_targets(data, data.y, sets_scale)
    is_unused = data.total_weight == 0
    require_rows("With log_target=True, y", data.y, (data.y > 0) | is_unused, "above 0")
    logs = replace(data, y=np.log(np.where(is_unused, 1.0, data.y)))
    return _without_outlying_targets(logs, data.y, sets_scale)


def _without_outlying_targets(data: FitInput, given: np.ndarray, sets_scale: bool) -> FitInput:
    """With a weight of 0 for outlying targets that are rare and unrelated to the columns.

    Others may be real. If they may as well be sentinels, they are refused where y `sets_scale`.
    """
    y, weight = data.y, data.total_weight
    thresholds = Histogram.of(y, weight).thresholds("y")
    if not thresholds:
        return data
    is_outlier = np.any([each.is_outlier(y) for each in thresholds], axis=0) & (weight > 0)
    usual, outliers = given[~is_outlier & (weight > 0)], given[is_outlier]
    found = (
        f"y runs from {usual.min():g} to {usual.max():g}, but also has {format_values(outliers)}"
    )
    is_rare = weight @ is_outlier <= MAX_OUTLIER_SHARE * weight.sum() * (1 + _ROUNDING)
    if is_rare and not outliers_are_clustered(data.table, is_outlier, weight):
        warn(
            f"{found}. Such outliers are treated as sentinel values, and their rows are left out. "
            "If they are real, set log_target=True.",
            DataWarning,
        )
        return replace(data, weight=np.where(is_outlier, 0.0, data.weight))
    if sets_scale and len(np.unique(outliers)) <= MAX_SENTINELS:
        raise InputError(
            f"{found}. If such outliers stand for unknown, drop their rows. If they are real, set "
            "log_target=True, or in PriorSVR give C and epsilon as numbers, in the units of y."
        )
    return data
