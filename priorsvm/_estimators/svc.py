"""The classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from priorsvm._data.checks import check_bool
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.columns import is_dask
from priorsvm._data.ignored import Ignore
from priorsvm._estimators.classifier import BaseKernelClassifier
from priorsvm._estimators.extensible import Extensible
from priorsvm._model import doubts
from priorsvm._model.data_checks import warn_if_contradicted
from priorsvm._model.model import Model
from priorsvm._model.panel import fit_pairs
from priorsvm._model.plan import Plan
from priorsvm._model.review import KnowledgeRecord
from priorsvm._model.settings import LossFunction, Settings, read_loss, read_own_loss
from priorsvm._model.training import Training, read_training
from priorsvm._problem.definition import Solution
from priorsvm._solvers.dispatch import solve
from priorsvm.exceptions import InputError
from priorsvm.kernels._learned import Boxes
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme
from priorsvm.schemes._monotone import MonotonicConstraint
from priorsvm.schemes._registry import as_compiled


class PriorSVC(BaseKernelClassifier, Extensible):
    """A kernel classifier that uses a scheme's costs, confidences and rules.

    It is one SVM at the settings that you give, like scikit-learn's `SVC`, with the scaling and the
    encoding of text built in. `PriorSVCCV` chooses the settings itself.

    The score is F = f + b, where f is a sum of kernel terms and b is the intercept. The fit
    minimises ½‖f‖² + C·Σ w_i·ξ_i^q, where ‖f‖ measures how large and rough f is. Row i has the
    label y_i = ±1 and the weight w_i. Its *slack* ξ_i is how far y_i·F falls short of its *margin*,
    which is usually 1. The scheme supplies the weights, the margins and any extra rows.

    Parameters
    ----------
    scheme : str or Scheme
        What you know; see `make_scheme`. The default, "original", is the plain SVM.
    C : float
        As in scikit-learn; the papers' C is this times the number of rows. `inf` is the hard
        margin, which allows no slack.
    kernel : {"auto", "rbf", "linear", "poly", "laplacian", "spline", "region", "precomputed"}
        Or a `Kernel`, or a function of two row matrices. "region" is `kernels.Regional`. "auto" is
        "rbf", but if the scheme has a direction and `gamma` is not set, it is `kernels.Boxes`,
        which keeps directions everywhere.
        With "precomputed", X holds each row's kernel values against the training rows.
    gamma : float, "scale" or "auto"
        For a kernel given by name, as are `degree` and `coef0`. All mean what they do in `SVC`.
    degree : int
    coef0 : float
    loss : {"hinge", "logistic"} or callable
        The logistic loss learns probabilities, called risks, and applies the costs in `predict`. A
        loss of your own takes a cvxpy vector of margins y·F and returns their convex losses; it is
        used as the hinge is.
    slack_power : float
        The exponent q ≥ 1 of the hinge loss.
    penalty : {"l2", "l1"}
        "l1" is the linear programming SVM. In place of ½‖f‖², it penalises the sum of the sizes of
        f's coefficients on the training rows or landmarks.
    fit_intercept : bool
        Whether to fit b, which the manual calls the offset.
    landmarks : int, array or data frame, optional
        For large tables: give f kernel terms for only this many rows, or for these points in raw
        units. It still learns from all rows.
    standardize : bool
        Scale numeric columns to mean 0 and variance 1. Mostly-zero sparse columns are not centred.
    missing : {"error", "impute"}
        "impute" fills in the training mean, or the most frequent text.
    pos_label : optional
        The class that costs and rules call positive. They need it, unless the labels are 0 and 1,
        −1 and 1, false and true, or no and yes.
    solver : {"auto", "working_set", "low_rank", "interior_point", "clarabel", "osqp", "ecos"}
    tol : float
        The largest `duality_gap_` accepted without a `ConvergenceWarning`. A gap that is also
        above 0.01 raises `SolverError`, unless `max_iter` is set.
    max_iter : int, optional
        A limit on the solver's iterations.
    warm_start : bool
        Start from the previous fit if the rows are the same, as on a path over C or costs.
    verbose : bool
        Show progress.
    ignore : list of str or int, optional
        Columns that rules and costs may read, but that the model does not learn from.

    Attributes
    ----------
    classes_ : ndarray
    pos_label_ : label
    scheme_ : Scheme
    support_ : ndarray
        The positions in X of the support vectors: the rows with a non-zero multiplier.
    dual_coef_ : ndarray of shape (1, len(support_))
        Their multipliers, signed towards `classes_[1]`. They rebuild f only if there are no
        landmarks, constraints or extra rows, as from a rule; `expansion_` always does. With more
        than two classes, this and the next have a row for each pair, signed towards its first
        class.
    intercept_ : ndarray of shape (1,)
        The offset b. With a linear kernel, the constant that goes with `coef_`.
    objective_ : float
        The value that was minimised.
    duality_gap_ : float
        The optimum is within this share of `objective_`.
    solver_ : str
        The solver that gave the answer.
    n_iter_ : int
    knowledge_ : list of dict
        How far the model obeys each rule or constraint. `holds` says where it can be relied on.
    additions_ : list of str
        Only from `Model.solve`: the names of its additions. A model that has any refuses to be
        cloned or refitted.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 0, 1, 1, 1]
    >>> model = PriorSVC(kernel="linear", C=100).fit(X, y)
    >>> model.predict([[2.4], [2.6]]).tolist(), model.support_.tolist()
    ([0, 1], [2, 3])
    """

    __metadata_request__fit: ClassVar = {"groups": True, "counts": True}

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
        verbose: bool = False,
        ignore: Ignore = None,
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

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorSVC:
        """Fit to the rows of X.

        Parameters
        ----------
        X : array, data frame or sparse matrix
            Raw values; text columns are welcome. With `landmarks`, also a Dask array or frame.
        y : array
            The labels. Three or more classes are fitted one against one, as in `SVC`.
        sample_weight : array, optional
            How much each row matters, as do survey or class weights. In one fit a weight of 2 is
            the same as a repeat, but it is no more evidence than a weight of 1.
        confidence : array, optional
            Each label's certainty, in (0, 1], for schemes that use it.
        groups : array, optional
            Rows with the same value are not independent, and are held out together.
        counts : array, optional
            How many separate cases each row stands for, as in a frequency table.
        """
        self._require_no_additions()
        settings = self._settings(X)
        if is_dask(X):
            from priorsvm._estimators.distributed.fitting import fit_on_workers

            if counts is not None:
                raise InputError(
                    "A fit on Dask data holds out no rows. Give counts as sample_weight."
                )
            self._adopt_fit(fit_on_workers(settings, X, y, sample_weight, confidence))
        else:
            training = read_training(
                settings, X, y, sample_weight, confidence, groups, counts, many=True
            )
            if training.labels.is_multiclass:
                self._fit_many_classes(settings, training)
            else:
                plan = Plan.of(settings, training)
                warn_if_contradicted(settings.scheme, training)
                self._fit_two_classes(settings, plan)
        self._column_formats = attached_formats(X)
        return self

    def formulate(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
    ) -> Model:
        """The problem that `fit` would solve, as a `Model` to read, extend and solve.

        The arguments are those of `fit`. This estimator stays as it is.
        """
        if is_dask(X):
            raise InputError("formulate needs the rows in memory. Call X.compute().")
        settings = self._settings(X)
        plan = Plan.of(settings, read_training(settings, X, y, sample_weight, confidence))
        return Model._of(plan, clone(self)._fitted_copy)

    def _settings(self, X: Any) -> Settings:
        if callable(self.loss) and not is_dask(X):
            loss = read_own_loss(self.loss, self.slack_power)
        else:
            loss = read_loss(self.loss, self.slack_power)
        return Settings.of(
            X=X,
            scheme=self.scheme,
            loss=loss,
            penalty=self.penalty,
            pos_label=self.pos_label,
            C=self.C,
            kernel=self._effective_kernel(),
            gamma=self.gamma,
            degree=self.degree,
            coef0=self.coef0,
            fit_intercept=self.fit_intercept,
            landmarks=self.landmarks,
            standardize=self.standardize,
            missing=self.missing,
            ignore=self.ignore,
            solver=self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            verbose=self.verbose,
        )

    def _effective_kernel(self) -> KernelLike:
        if not (isinstance(self.kernel, str) and self.kernel == "auto"):
            return self.kernel
        has_directions = as_compiled(self.scheme).all(MonotonicConstraint)
        return Boxes() if has_directions and str(self.gamma) == "scale" else "rbf"

    def _fit_two_classes(self, settings: Settings, plan: Plan) -> None:
        with settings.controls() as controls:
            warm = replace(controls, start=self._earlier_solution(plan))
            plan, solution = plan.solve(settings.C, lambda p: solve(p, settings.solver, warm))
        self._adopt_solution(plan, solution, settings.C)

    def _fit_many_classes(self, settings: Settings, training: Training) -> None:
        doubts.warn_of_light_weights(training.sample.weight.mean(), settings.C)
        fit, multipliers = fit_pairs(settings, training)
        self._adopt_fit(fit)
        home = training.distinct.inverse
        self.support_ = np.flatnonzero(training.distinct.spread(np.abs(multipliers).sum(axis=0)))
        homes = home[self.support_]
        share = training.given.weight[self.support_] / training.sample.weight[homes]
        self.dual_coef_ = multipliers[:, homes] * share

    def _earlier_solution(self, plan: Plan) -> Solution | None:
        if check_bool("warm_start", self.warm_start) and self._warm is not None:
            fingerprint, solution = self._warm
            if fingerprint == _fingerprint(plan):
                return solution
        return None

    def _adopt_solution(self, plan: Plan, solution: Solution, C: float) -> None:
        fit = plan.fit_of(solution)
        plan.warn_if_underfitted(fit, C)
        self._adopt_fit(replace(fit, predictor=plan.settings.for_new_rows(fit.predictor)))
        signed = plan.training.given.y * plan.multipliers(solution.multipliers)
        self.support_ = np.flatnonzero(signed)
        self.dual_coef_ = self._labels.orientation * signed[None, self.support_]
        self._warm = (_fingerprint(plan), solution) if self.warm_start else None

    def _fitted_copy(
        self, plan: Plan, solution: Solution, C: float, reviews: list[KnowledgeRecord]
    ) -> PriorSVC:
        """What `Model.solve` returns."""
        fitted = clone(self).set_params(C=C)
        fitted._adopt_solution(plan, solution, C)
        fitted.knowledge_ += reviews
        return fitted


def _fingerprint(plan: Plan) -> tuple[object, ...]:
    """Equal for two plans if a solution of one can start the other."""
    rows = plan.bare.rows
    row_hash = int(np.bitwise_xor.reduce(plan.training.distinct.keys))
    return row_hash, rows.X.shape, rows.G.shape, plan.training.encoder.is_sparse
