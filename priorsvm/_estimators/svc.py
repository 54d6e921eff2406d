"""The support vector classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from priorsvm._data.checks import check_bool
from priorsvm._data.columns import is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._data.labels import stated_order
from priorsvm._data.table import TableLike
from priorsvm._estimators.base import BaseSVM
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._model.diagnostics import warn_of_small_weights
from priorsvm._model.formulation import Formulation
from priorsvm._model.model import extended
from priorsvm._model.multiclass import fit_multiclass
from priorsvm._model.prior import prior_beliefs
from priorsvm._model.prior_only import fit_without_labels
from priorsvm._model.settings import LossFunction, Settings
from priorsvm._model.training_set import TrainingSet
from priorsvm._problem.definition import Solution
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._knowledge import ScoredSample


class PriorSVC(BaseKernelClassifier, BaseSVM):
    """A kernel classifier that uses a scheme's costs, confidences and rules.

    It is one SVM at the settings that you give, like scikit-learn's `SVC`, with scaling and one-hot
    encoding built in. `PriorSVCCV` chooses the settings itself.

    The score is F = f + b, where f is a sum of kernel terms and b is the intercept. The fit
    minimises ½‖f‖² + C·Σ w_i·ξ_i^q, where ‖f‖ measures how large and rough f is. Row i has the
    label y_i = ±1 and the weight w_i. Its *slack* ξ_i is how far y_i·F falls short of its *margin*,
    which is usually 1. The scheme supplies the weights, the margins and any extra rows [1].

    Parameters
    ----------
    scheme : str or Scheme, default="original"
        What you know; see `make_scheme`. "original" is the plain SVM.
    C : float, default=1.0
        Regularisation parameter; larger values fit the data more closely. It is scikit-learn's, and
        the papers' C is this times the number of rows. `inf` is the hard margin, with no slack.
    kernel : str, Kernel or callable, default="auto"
        One of "auto", "rbf", "linear", "poly", "laplacian", "spline", "region" and "precomputed", a
        `Kernel`, or a function of two matrices of rows. "region" is `kernels.Regional`. "auto" is
        "rbf", but if the scheme has a monotonic constraint and `gamma` is not set, it is
        `kernels.Boxes`, under which such constraints hold everywhere. With "precomputed", X holds
        each row's kernel values against the training rows.
    gamma : float or {"scale", "auto"}, default="scale"
        Coefficient of a kernel that is given by name, as in scikit-learn's `SVC`.
    degree : int, default=3
        Degree of the "poly" kernel.
    coef0 : float, default=0.0
        Constant term of the "poly" kernel.
    loss : {"hinge", "logistic"} or callable, default="hinge"
        The logistic loss learns probabilities, and applies the costs in `predict`. A loss of your
        own takes a cvxpy vector of margins y·F and returns their convex losses; it is used as the
        hinge is.
    slack_power : float, default=1.0
        The exponent q ≥ 1 of the hinge loss.
    penalty : {"l2", "l1"}, default="l2"
        "l1" is the linear programming SVM. In place of ½‖f‖², it penalises the absolute values of
        f's coefficients on the training rows or landmarks.
    fit_intercept : bool, default=True
        Whether to fit the intercept b.
    landmarks : int, array-like or DataFrame, default=None
        For large tables: give f kernel terms for only this many rows, or for these points in raw
        units (the Nyström method). It still learns from all rows.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    pos_label : int, float, bool or str, default=None
        The class that costs and rules call positive. They need it, unless the labels are 0 and 1,
        −1 and 1, false and true, or no and yes.
    solver : str, default="auto"
        One of "auto", "working_set", "low_rank", "interior_point", "clarabel", "osqp" and "ecos".
    tol : float, default=1e-4
        The largest `duality_gap_` accepted without a `ConvergenceWarning`. A gap that is also
        above 0.01 raises `SolverError`, unless `max_iter` is set.
    max_iter : int, default=None
        A limit on the solver's iterations.
    warm_start : bool, default=False
        Start from the previous fit if the rows are the same, as on a path over C or costs.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, after two seconds.
    ignore : list of str or int, default=None
        Columns that costs and rate limits may read, but that the model does not learn from.
    rule_weights : sequence of float, default=None
        A factor on the stated weight of each rule, bound and invariance, as `PriorSVCCV` tunes it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in sorted order.
    pos_label_ : int, float, bool or str
        The positive class, or None if there are more than two.
    thresholds_ : Series
        Only for ordered classes. Indexed by each class but the highest, in their order, it has the
        value of F from which a higher class is the likelier. The first is 0.
    scheme_ : Scheme
        A copy of the scheme that was fitted.
    support_ : ndarray of shape (n_support,)
        The positions in X of the support vectors: the rows with a non-zero dual variable. Where
        those variables are not unique, there may be more than `SVC` has.
    dual_coef_ : ndarray of shape (1, n_support)
        Their dual variables, signed towards `classes_[1]`. They rebuild f only if there are no
        landmarks, constraints or extra rows, as from a rule; `expansion_` always does. With three
        or more unordered classes, this and the next have a row for each pair, signed towards its
        first class.
    intercept_ : ndarray of shape (1,)
        The intercept b. With a linear kernel, the constant that goes with `coef_`.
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
        For each belief: its fitted `size`, an interval from `low` to `high`, and the `verdict`.
    additions_ : list of str
        Only from `Model.solve`: the names of its additions. A model that has any refuses to be
        cloned or refitted.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had any.

    References
    ----------
    .. [1] S. Chen and C. Gao, "Knowledge Integrated Classifier Design Based on Utility
       Optimization".

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> model = PriorSVC(kernel="linear", C=100).fit(X, y)
    >>> model.predict([[2.4], [2.6]]).tolist(), model.support_.tolist()
    ([0, 1], [2, 3])
    """

    _warm: tuple[tuple[object, ...], Solution] | None = None

    def __init__(
        self,
        scheme: str | Scheme = "original",
        *,
        C: float = 1.0,
        kernel: KernelLike = "auto",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str | LossFunction = "hinge",
        slack_power: float = 1.0,
        penalty: str = "l2",
        fit_intercept: bool = True,
        landmarks: Any = None,
        standardize: bool = True,
        missing: str = "error",
        pos_label: object = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int | None = None,
        warm_start: bool = False,
        verbose: bool | None = None,
        ignore: Ignore = None,
        rule_weights: Sequence[float] | None = None,
    ) -> None:
        self.scheme = scheme
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.loss = loss
        self.slack_power = slack_power
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.landmarks = landmarks
        self.standardize = standardize
        self.missing = missing
        self.pos_label = pos_label
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.verbose = verbose
        self.ignore = ignore
        self.rule_weights = rule_weights

    def _fit(self, X: TableLike, y: ArrayLike | None, **per_row: Any) -> None:
        self._require_no_additions()
        settings = self._settings(X)
        if is_dask(X):
            from priorsvm._estimators.distributed import fit_on_workers

            self._set_result(fit_on_workers(settings, X, y, per_row))
        elif y is None and prior_beliefs(settings):
            self._set_result(fit_without_labels(settings, X, per_row))
        else:
            training = TrainingSet.of(settings, settings.read_input(X, y, **per_row))
            fit = self._fit_multiclass if training.labels.is_nominal else self._fit_one
            fit(training)

    def _fit_one(self, training: TrainingSet) -> None:
        formulation = Formulation.of(training)
        training.warn_if_contradicted()
        start = None
        if check_bool("warm_start", self.warm_start) and self._warm is not None:
            start = self._warm[1] if self._warm[0] == _fingerprint(formulation) else None
        self._set_solution(*extended(formulation).solve(training.settings.C, start=start))

    def _fit_multiclass(self, training: TrainingSet) -> None:
        warn_of_small_weights(training.sample.weight.mean(), training.settings.C)
        result, dual_coef = fit_multiclass(training)
        self._set_result(result)
        self._set_support(training.to_input_rows(dual_coef))

    def _formulate(self, X: TableLike, y: ArrayLike, **per_row: Any) -> Formulation:
        settings = self._settings(X)
        data = settings.read_input(X, y, "ordinal" if stated_order(y) else "binary", **per_row)
        return Formulation.of(TrainingSet.of(settings, data))

    def _settings(self, X: TableLike) -> Settings:
        return Settings.of(self, X)

    def _set_solution(
        self, formulation: Formulation, solution: Solution, held_out: ScoredSample | None = None
    ) -> None:
        super()._set_solution(formulation, solution, held_out)
        y = 1 if self._labels.is_ordinal else formulation.training.data.y
        self._set_support(self._sign * y * formulation.multipliers(solution)[None])
        self._warm = (_fingerprint(formulation), solution) if self.warm_start else None


def _fingerprint(formulation: Formulation) -> tuple[object, ...]:
    """Equal for two formulations if a solution of one can start the other."""
    rows, training = formulation.base.rows, formulation.training
    row_hash = int(np.bitwise_xor.reduce(training.unique_rows.keys))
    return row_hash, rows.X.shape, rows.G.shape, training.encoder.is_sparse
