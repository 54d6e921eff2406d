"""The support vector regressor: the classifier's problem, with two rows for each point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from priorsvm._data.checks import check_choice, check_number, require_rows
from priorsvm._data.columns import as_pandas
from priorsvm._data.diagnostics import outliers_are_clustered
from priorsvm._data.ignored import Ignore
from priorsvm._data.outliers import MAX_OUTLIER_SHARE, MAX_SENTINELS, Histogram, format_values
from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BaseKernelEstimator, BaseSupervisedEstimator, BaseSVM
from priorsvm._inspection.reasons import n_reason_codes, reason_codes
from priorsvm._model.diagnostics import warn_of_large_weights, warn_of_small_weights
from priorsvm._model.fit_input import FitInput
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import extended
from priorsvm._model.settings import Settings, check_C
from priorsvm._model.training_set import TrainingSet, weight_scale_of
from priorsvm._problem.definition import Solution
from priorsvm._problem.losses import Softplus
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._canonical import CanonicalScheme, canonicalize
from priorsvm.schemes._knowledge import ScoredSample

# Such as 9, 99, 998, 9997, 888 and 999.9, of either sign.
_SENTINELS = [9.0] + [
    float(digit * length + end)
    for length in range(1, 15)
    for digit, end in ("99", "98", "97", "88", "77", ("9", "9.9"), ("9", "9.99"))
]
_ABSURD = 100  # times the range of the other targets
_ROUNDING = 1e-9

SQUARED, SMOOTH_PINBALL = "squared", "smooth_pinball"

_DEFAULT_EPSILON = 0.1  # in standard deviations of y
_DEFAULT_SMOOTHING = 0.01


class BaseKernelRegressor(RegressorMixin, BaseKernelEstimator, BaseSupervisedEstimator):
    """An estimator whose F is the prediction, or the logarithm of that."""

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

    def decide(self, X: TableLike, *, reasons: int | Literal["auto"] = "auto") -> pd.DataFrame:
        """Predict the target, and say why.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.
        reasons : int or "auto", default="auto"
            How many reason codes to give. "auto" is 3 if `explain(X)` takes about a second or less,
            as it does for some thousand rows, and else 0.

        Returns
        -------
        DataFrame
            With the index of X. `prediction` is as from `predict`. `reason_1`, `reason_2`, … are
            the columns, effects and scores that move it most to its side of the mean prediction.
        """
        X = as_pandas(X)
        table, F = self._raw_predict(X)
        columns = {"prediction": np.exp(F) if self._is_log else F}
        if count := n_reason_codes(reasons, self._predictor, len(table)):
            explanation = self._explanation(table)
            side = np.where(explanation.base <= F, 1, -1)
            columns |= reason_codes(explanation, count, side, "", "prediction", says_direction=True)
        return pd.DataFrame(columns, X.index if isinstance(X, pd.DataFrame) else None)

    @property
    def _fitted_scheme(self) -> CanonicalScheme:
        return canonicalize(self.scheme_).for_regression(self._is_log)


def with_modelled_targets(data: FitInput, is_log: bool, sets_scale: bool = True) -> FitInput:
    """The rows with y as F is to model it."""
    data = _without_sentinels(data, is_log, sets_scale)
    if not is_log:
        return data
    is_unused = data.total_weight == 0
    require_rows("With log_target=True, y", data.y, (data.y > 0) | is_unused, "above 0")
    return replace(data, y=np.log(np.where(is_unused, 1.0, data.y)))


def _without_sentinels(data: FitInput, is_log: bool, sets_scale: bool) -> FitInput:
    """With a weight of 0 for sentinel values in y that are rare and unrelated to the columns.

    Others may be real, and are refused where y `sets_scale`. An outlier that does not look like a
    sentinel, such as a bulk order, always stays.
    """
    y, weight = data.y, data.total_weight
    thresholds = Histogram.of(y, weight).thresholds("y")
    if not thresholds:
        return data
    is_outlier = np.any([each.is_outlier(y) for each in thresholds], axis=0) & (weight > 0)
    usual = y[~is_outlier & (weight > 0)]
    is_sentinel = is_outlier & np.isin(np.abs(y), _SENTINELS)
    if not is_log:
        is_sentinel |= is_outlier & (np.abs(y - usual.mean()) > _ABSURD * (np.ptp(usual) or np.inf))
    others = y[~is_sentinel & (weight > 0)]
    is_sentinel &= (y < others.min()) | (y > others.max())

    def found(rows: np.ndarray) -> str:
        return (
            f"y runs from {usual.min():g} to {usual.max():g}, but also has {format_values(y[rows])}"
        )

    def are_stray(rows: np.ndarray) -> bool:
        is_rare = weight @ rows <= MAX_OUTLIER_SHARE * weight.sum() * (1 + _ROUNDING)
        return is_rare and not outliers_are_clustered(data.table, rows, weight)

    if not is_sentinel.any():
        if not is_log and are_stray(is_outlier):
            advice = (
                "They are taken as real, and pull the fit. If they are errors, drop their rows."
            )
            warn(f"{found(is_outlier)}. {advice}", DataWarning)
    elif are_stray(is_sentinel):
        advice = "Such outliers are treated as sentinel values, and their rows are left out."
        warn(f"{found(is_sentinel)}. {advice}", DataWarning)
        return replace(data, weight=np.where(is_sentinel, 0.0, data.weight))
    elif sets_scale and len(np.unique(y[is_sentinel])) <= MAX_SENTINELS:
        raise InputError(
            f"{found(is_sentinel)}. If such outliers stand for unknown, drop their rows. If they "
            "are real, fit PriorSVR with C and epsilon as numbers, in the units of y."
        )
    return data


class PriorSVR(BaseKernelRegressor, BaseSVM):
    """Kernel regression that uses what you know: costs, monotonic constraints, beliefs and bounds.

    It is one fit at the settings that you give. `PriorSVRCV` chooses the settings itself.

    The prediction is m + f + b, where m is the prior mean from any beliefs, f is a sum of kernel
    terms and b is the intercept. The fit minimises ½‖f‖² + C·Σ w_i·loss(residual_i), where ‖f‖
    measures how large and rough f is. The weight w_i includes the cost of an under- or an
    overestimate, whichever row i gets. Without knowledge, that is support vector regression [1].

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. `fn_cost` prices an underestimate, and `fp_cost` an
        overestimate. Rules, rate limits, guarantees and actions speak of classes, and are refused.
    C : float or "scale", default="scale"
        Regularisation parameter; larger values fit the data more closely. A number means what it
        does in scikit-learn's `SVR`. "scale" stands for 1 on a standardised y, so that the unit and
        origin of y change nothing.
    loss : {"epsilon_insensitive", "squared", "smooth_pinball"}, default="epsilon_insensitive"
        The amount by which |residual| exceeds `epsilon`; residual², which ignores `epsilon`; or
        |residual| with its corner smoothed at the scale `epsilon`.
    epsilon : float or "scale", default="scale"
        The largest error that costs nothing, in the units of y. "scale" stands for 0.1 on a
        standardised y, or 0 if the scheme has costs. For the smooth pinball loss it is 0.01.
    kernel : str, Kernel or callable, default="auto"
        As in `PriorSVC`.
    gamma : float or {"scale", "auto"}, default="scale"
        Coefficient of a kernel that is given by name, as in scikit-learn's `SVC`.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" kernel.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    landmarks : int, array-like or DataFrame, default=None
        For large tables, as in `PriorSVC`.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    solver : str, default="auto"
        One of "auto", "working_set", "low_rank", "interior_point", "clarabel", "osqp" and "ecos".
    tol : float, default=1e-4
        The largest `duality_gap_` accepted, as in `PriorSVC`.
    max_iter : int, default=None
        A limit on the solver's iterations.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, after two seconds.
    ignore : list of str or int, default=None
        Columns that costs may read, but that the model does not learn from.
    log_target : bool, default=False
        Model log y, so that errors count in proportion and effects multiply. `predict`, bounds and
        scores stay in the units of y. `explain`, the sizes of effects and `epsilon` are in log y.
    rule_weights : sequence of float, default=None
        A factor on the stated weight of each bound and invariance, as `PriorSVRCV` tunes it.

    Attributes
    ----------
    C_, epsilon_ : float
        The values that were used, in the units of y.
    support_, objective_, duality_gap_, solver_, n_iter_
        What the solver found, as in `PriorSVC`.
    scheme_, knowledge_, additions_, n_features_in_, feature_names_in_
        As in `PriorSVC`.

    References
    ----------
    .. [1] A. J. Smola and B. Schölkopf, "A tutorial on support vector regression", Statistics and
       Computing 14, 2004.

    Examples
    --------
    >>> model = PriorSVR(kernel="linear", C=1000, epsilon=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(4).tolist()
    [7.0]
    """

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        C: float | str = "scale",
        loss: str = "epsilon_insensitive",
        epsilon: float | str = "scale",
        kernel: KernelLike = "auto",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        landmarks: Any = None,
        standardize: bool = True,
        missing: str = "error",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        verbose: bool | None = None,
        ignore: Ignore = None,
        log_target: bool = False,
        rule_weights: Sequence[float] | None = None,
    ) -> None:
        self.scheme = scheme
        self.C = C
        self.loss = loss
        self.epsilon = epsilon
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.landmarks = landmarks
        self.standardize = standardize
        self.missing = missing
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose
        self.ignore = ignore
        self.log_target = log_target
        self.rule_weights = rule_weights

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        self._require_no_additions()
        formulation = extended(self._formulate(X, y, **per_row))
        self._set_solution(*formulation.solve(formulation.settings.C))

    def _settings(self, X: TableLike, y_unit: float = 1.0, weight_scale: float = 1.0) -> Settings:
        """With "scale" taken for targets and weights of these sizes."""
        loss = check_choice("loss", self.loss, ["epsilon_insensitive", SQUARED, SMOOTH_PINBALL])
        is_squared = loss == SQUARED
        C = y_unit ** (1 - is_squared) / weight_scale if _is_scale("C", self.C) else self.C
        settings = Settings.of(self, X, 0.0, C=C, loss="hinge", slack_power=1 + is_squared)
        if not _is_scale("epsilon", self.epsilon):
            limit: dict[str, Any] = {"above" if loss == SMOOTH_PINBALL else "at_least": 0}
            epsilon = check_number("epsilon", self.epsilon, **limit)
        elif loss == SMOOTH_PINBALL:
            epsilon = _DEFAULT_SMOOTHING * y_unit
        else:  # a tube would move the quantile that the costs ask for
            epsilon = 0.0 if settings.scheme.cost_terms else _DEFAULT_EPSILON * y_unit
        if loss == SMOOTH_PINBALL:
            smooth = Softplus(epsilon)
            return replace(settings, loss=smooth, C=check_C(C, smooth))
        return settings if is_squared else replace(settings, epsilon=epsilon)

    def _formulate(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> Formulation:
        settings, scales_C = self._settings(X), isinstance(self.C, str)
        sets_scale = scales_C or (isinstance(self.epsilon, str) and self.loss != SQUARED)
        data = settings.read_input(X, y, **per_row)
        data = with_modelled_targets(data, settings.log_target, sets_scale)
        if scales_C:
            settings = replace(
                settings, weight_scale=weight_scale_of(data, data.unique()[0].weight)
            )
        training = TrainingSet.of(settings, data)
        if not scales_C:
            warn_of_small_weights(training.sample.weight.mean(), settings.C)
            warn_of_large_weights(data, settings.C)
        if sets_scale:
            scaled = self._settings(X, training.target_spread, settings.weight_scale)
            training = training.with_settings(C=scaled.C, epsilon=scaled.epsilon, loss=scaled.loss)
        formulation = Formulation.of(training)
        training.warn_if_contradicted()
        return formulation

    def _set_solution(
        self, formulation: Formulation, solution: Solution, held_out: ScoredSample | None = None
    ) -> None:
        super()._set_solution(formulation, solution, held_out)
        settings, loss = formulation.settings, formulation.settings.loss
        self._is_log = settings.log_target
        self.support_ = np.flatnonzero(formulation.multipliers(solution))
        self.C_ = settings.C
        self.epsilon_ = loss.scale if isinstance(loss, Softplus) else settings.epsilon


def _is_scale(name: str, value: float | str) -> bool:
    if isinstance(value, str):
        check_choice(f"{name}, unless a number,", value, ["scale"])
    return isinstance(value, str)
