"""The support vector regressor: the classifier's problem, with two rows for each point."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from priorsvm._data.checks import check_choice, check_number
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.diagnostics import outliers_are_clustered
from priorsvm._data.outliers import MAX_OUTLIER_SHARE, MAX_SENTINELS, Histogram, format_values
from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BaseSVM
from priorsvm._model.diagnostics import warn_of_large_weights, warn_of_small_weights
from priorsvm._model.fit_input import FitInput
from priorsvm._model.formulation import Formulation
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.definition import Solution
from priorsvm._warnings import UnderfittingWarning, warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme

_N_TARGET_BINS = 16  # by rank, which stand in for the classes whatever the unit of y
_DEFAULT_EPSILON = 0.1  # in standard deviations of y
_MIN_RANGE = 0.1  # of the range of y, that C must let the prediction span
_ROUNDING = 1e-9


class PriorSVR(RegressorMixin, BaseSVM):
    """Kernel regression that uses what you know, such as monotonic constraints and bounds.

    The prediction is f + b, where f is a sum of kernel terms and b is the intercept. The fit
    minimises ½‖f‖² + C·Σ w_i·loss(residual_i), where ‖f‖ measures how large and rough f is, and w_i
    is the weight of row i. Without knowledge, that is support vector regression [1]_.

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        Any sum of "wu_srihari" for confidences, "monotone", "bound" and "invariance".
    C : float or "scale", default="scale"
        Regularisation parameter; larger values fit the data more closely. A number means what it
        does in scikit-learn's `SVR`. "scale" stands for 1 on a standardised y, so that the unit and
        origin of y change nothing.
    loss : {"epsilon_insensitive", "squared"}, default="epsilon_insensitive"
        The amount by which |residual| exceeds `epsilon`; or residual², which ignores `epsilon`.
    epsilon : float or "scale", default="scale"
        The largest error that costs nothing, in the units of y. "scale" stands for 0.1 on a
        standardised y.
    kernel : str, Kernel or callable, default="rbf"
        One of "rbf", "linear", "poly", "laplacian", "spline", "region" and "precomputed", a
        `Kernel`, or a function of two matrices of rows.
    gamma : float or {"scale", "auto"}, default="scale"
        Coefficient of a kernel that is given by name, as in scikit-learn's `SVC`.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" kernel.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    landmarks : int, array-like or DataFrame, default=None
        For large tables: give f kernel terms for only this many rows, or for these points in raw
        units (the Nyström method). It still learns from all rows.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    solver : str, default="auto"
        One of "auto", "working_set", "low_rank", "interior_point", "clarabel", "osqp" and "ecos".
    tol : float, default=1e-4
        The largest `duality_gap_` accepted without a `ConvergenceWarning`. A gap that is also
        above 0.01 raises `SolverError`, unless `max_iter` is set.
    max_iter : int, default=None
        A limit on the solver's iterations.
    verbose : bool, default=False
        Show progress.

    Attributes
    ----------
    C_, epsilon_ : float
        The values that were used, in the units of y.
    support_ : ndarray of shape (n_support,)
        The positions in X of the support vectors: the rows with a non-zero dual variable.
    scheme_ : Scheme
        A copy of the scheme that was fitted.
    objective_ : float
        The value that was minimised.
    duality_gap_ : float
        The optimum is within this share of `objective_`.
    solver_ : str
        The solver that gave the answer.
    n_iter_ : int
        Its number of iterations.
    knowledge_ : list of dict
        How far the model obeys each rule or constraint. `holds` says where it can be relied on.
    additions_ : list of str
        Only from `Model.solve`: the names of its additions. A model that has any refuses to be
        cloned or refitted.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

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

    __metadata_request__fit: ClassVar = {"sample_weight": True, "confidence": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        C: float | str = "scale",
        loss: str = "epsilon_insensitive",
        epsilon: float | str = "scale",
        kernel: KernelLike = "rbf",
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
        verbose: bool = False,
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

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorSVR:
        """Fit the regression.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units. Columns may be categorical.
        y : array-like of shape (n_samples,)
            The numbers to predict.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters, as do survey or class weights. In one fit a weight of 2 is
            the same as a repeat, but it is no more evidence than a weight of 1.
        confidence : array-like of shape (n_samples,), default=None
            The certainty of each y, in (0, 1], for schemes that use it.
        counts : array-like of shape (n_samples,), default=None
            How many separate cases each row stands for, as in a frequency table.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        self._require_no_additions()
        formulation = self._formulate(X, y, sample_weight, confidence=confidence, counts=counts)
        C = formulation.settings.C
        self._set_solution(*formulation.solve(C), C)
        self._column_formats = attached_formats(X)
        return self

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict the target.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n_samples,)
            The fitted function, within any stated bounds.
        """
        return self._raw_predict(X)[1]

    def _formulate(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None, **metadata: Any
    ) -> Formulation:
        squared = check_choice("loss", self.loss, ["epsilon_insensitive", "squared"]) == "squared"
        scales_C, scales_epsilon = _is_scale("C", self.C), _is_scale("epsilon", self.epsilon)
        epsilon = 0.0 if scales_epsilon else check_number("epsilon", self.epsilon, at_least=0)
        if squared:
            epsilon, scales_epsilon = 0.0, False
        C = 1.0 if scales_C else self.C
        settings = Settings.of(self, X, C=C, epsilon=epsilon, loss="hinge", slack_power=1 + squared)
        data = settings.read_input(X, y, sample_weight, "continuous", **metadata)
        data = _without_outlying_targets(data, sets_scale=scales_C or scales_epsilon)
        training = TrainingSet.of(settings, data)

        unit = _target_unit(training, settings.fit_intercept)
        if scales_epsilon:
            settings = replace(settings, epsilon=_DEFAULT_EPSILON * unit)
        if scales_C:
            settings = replace(settings, C=unit ** (1 - squared) / _case_weight(training))
        else:
            warn_of_small_weights(training.sample.weight.mean(), settings.C)
            warn_of_large_weights(data, settings.C)
        formulation = Formulation.of(settings, training)
        training.warn_if_contradicted(settings)
        return formulation

    def _set_solution(self, formulation: Formulation, solution: Solution, C: float) -> None:
        _warn_if_constant(formulation, C)
        result = formulation.result(solution)
        predictor = formulation.settings.for_new_rows(result.predictor)
        self._set_result(replace(result, predictor=predictor))
        self.C_ = C
        self.epsilon_ = formulation.settings.epsilon
        self.support_ = np.flatnonzero(formulation.multipliers(solution))


def _is_scale(name: str, value: float | str) -> bool:
    if isinstance(value, str):
        check_choice(f"{name}, unless a number,", value, ["scale"])
    return isinstance(value, str)


def _target_unit(training: TrainingSet, fit_intercept: bool) -> float:
    """The root mean square of y, about its mean if there is an intercept. 1 if that is 0."""
    y, weight = training.sample.y, training.sample.weight
    if fit_intercept:
        y = y - np.average(y, weights=weight) if np.ptp(y) else np.zeros(len(y))
    return float(np.average(y**2, weights=weight) ** 0.5) or 1.0


def _case_weight(training: TrainingSet) -> float:
    """As `SamplingUnits` gives it, except that rows with different targets are never copies."""
    weight = training.sample.weight
    if (training.data.total_weight == 1).all() and (weight == 1).all():
        return 1.0
    targets, rank = np.unique(training.data.y, return_inverse=True)
    binned = replace(training.data, y=rank * _N_TARGET_BINS // len(targets))
    return min(binned.units.weight_of_a_case, float(np.average(weight, weights=weight)))


def _without_outlying_targets(data: FitInput, sets_scale: bool) -> FitInput:
    """With a weight of 0 for outlying targets that are rare and unrelated to the columns.

    Others may be real. If they may as well be sentinels, they are refused where y `sets_scale`.
    """
    y, weight = data.y, data.total_weight
    thresholds = Histogram.of(y, weight).thresholds("y")
    if not thresholds:
        return data
    is_outlier = np.any([each.is_outlier(y) for each in thresholds], axis=0) & (weight > 0)
    usual, outliers = y[~is_outlier & (weight > 0)], y[is_outlier]
    found = (
        f"y runs from {usual.min():g} to {usual.max():g}, but also has {format_values(outliers)}"
    )
    is_rare = weight @ is_outlier <= MAX_OUTLIER_SHARE * weight.sum() * (1 + _ROUNDING)
    if is_rare and not outliers_are_clustered(data.table, is_outlier, weight):
        warn(
            f"{found}. Such outliers are treated as sentinel values, and their rows are left out. "
            "If they are real, take the logarithm of y.",
            DataWarning,
        )
        return replace(data, weight=np.where(is_outlier, 0.0, data.weight))
    if sets_scale and len(np.unique(outliers)) <= MAX_SENTINELS:
        raise InputError(
            f"{found}. If such outliers stand for unknown, drop their rows. If they are "
            "real, give C and epsilon as numbers, in the units of y."
        )
    return data


def _warn_if_constant(formulation: Formulation, C: float) -> None:
    """Warn if epsilon or C does not suit the unit of y, and leaves F nearly constant."""
    problem, epsilon = formulation.base, formulation.settings.epsilon
    spread = float(np.ptp(formulation.training.sample.y))
    if epsilon and 0 < spread <= 2 * epsilon:
        warn(
            f"All of y lies within epsilon={epsilon:g} of one value, so a constant fits it. "
            f"y spans {spread:.3g}; choose epsilon in its units, or leave it at 'scale'.",
            DataWarning,
        )
    effect = C * problem.rows.cost.sum() / 2 * problem.largest_kernel_value
    if problem.loss.is_piecewise_linear and effect < _MIN_RANGE * spread:
        warn(
            f"With C={C:g}, all rows together can move the prediction by {effect:.3g} at most, "
            f"while y spans {spread:.3g}, so the model is constant or nearly so. Raise C, or "
            "leave it at 'scale'.",
            UnderfittingWarning,
        )
