"""The regressor."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin, clone

from priorsvm._data.checks import check_choice, check_number
from priorsvm._data.column_formats import attached_formats
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._estimators.extensible import Extensible
from priorsvm._model.data_checks import warn_if_contradicted
from priorsvm._model.fit import Certificate
from priorsvm._model.model import Model
from priorsvm._model.regression import RegressionPlan
from priorsvm._model.review import KnowledgeRecord
from priorsvm._model.settings import Settings
from priorsvm._problem.definition import Solution
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.dispatch import solve
from priorsvm.kernels._standard import KernelLike
from priorsvm.schemes._base import Scheme


class PriorSVR(RegressorMixin, BaseKernelEstimator, Extensible):
    """Kernel regression that uses what you know about the number, such as directions and bounds.

    The prediction is f + b, where f is a sum of kernel terms and b is the intercept. The fit
    minimises ½‖f‖² + C·Σ w_i·loss(residual_i), where ‖f‖ measures how large and rough f is, and w_i
    is the weight of row i. The parameters and fitted attributes not listed here are those of
    `PriorSVC`.

    Parameters
    ----------
    scheme : str or Scheme
        Any sum of "wu_srihari" for confidences, "monotone", "bound" and "invariance".
    loss : {"epsilon_insensitive", "squared"}
        The amount by which |residual| exceeds `epsilon`; or residual², which ignores `epsilon`.
    C, epsilon : float or "scale"
        A number means what it does in scikit-learn's `SVR`, in the units of y. "scale" stands for
        C=1 and epsilon=0.1 on a standardised y, so that the unit and origin of y change nothing.

    Attributes
    ----------
    C_, epsilon_ : float
        The values that were used, in the units of y.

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
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        confidence: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> PriorSVR:
        """Fit to the rows of X and the numbers y. The other arguments are as in `PriorSVC.fit`."""
        self._require_no_additions()
        plan = self._plan(X, y, sample_weight, confidence, counts)
        settings = plan.settings
        with settings.controls() as controls:
            plan, solution = plan.solve(settings.C, lambda p: solve(p, settings.solver, controls))
        self._adopt_solution(plan, solution, settings.C)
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
        """The problem that `fit` would solve, as a `Model` to read, extend and solve."""
        return Model._of(self._plan(X, y, sample_weight, confidence), clone(self)._fitted_copy)

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function at the rows of X, within any stated bounds."""
        table = self._read(X)
        return self._predictor(table)

    def _plan(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        confidence: ArrayLike | None,
        counts: ArrayLike | None = None,
    ) -> RegressionPlan:
        squared = check_choice("loss", self.loss, ["epsilon_insensitive", "squared"]) == "squared"
        C, epsilon = _unless_scale("C", self.C), _unless_scale("epsilon", self.epsilon)
        if epsilon is not None:
            epsilon = check_number("epsilon", epsilon, at_least=0)
        settings = Settings.of(
            scheme=self.scheme,
            is_regression=True,
            loss=Hinge(2.0 if squared else 1.0),
            C=1.0 if C is None else C,
            kernel=self.kernel,
            gamma=self.gamma,
            degree=self.degree,
            coef0=self.coef0,
            fit_intercept=self.fit_intercept,
            landmarks=self.landmarks,
            standardize=self.standardize,
            missing=self.missing,
            solver=self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            verbose=self.verbose,
            X=X,
        )
        tube = 0.0 if squared else epsilon
        plan = RegressionPlan.for_targets(
            settings, C is None, tube, X, y, sample_weight, confidence, counts
        )
        warn_if_contradicted(settings.scheme, plan.training, is_regression=True)
        return plan

    def _adopt_solution(self, plan: RegressionPlan, solution: Solution, C: float) -> None:
        plan.warn_if_idle(C)
        predictor, reviews = plan.regression(solution)
        self._adopt(predictor, Certificate.of(solution))
        self.scheme_ = plan.settings.given_scheme
        self.knowledge_ = reviews
        self.C_ = C
        self.epsilon_ = plan.epsilon
        self.support_ = np.flatnonzero(plan.multipliers(solution.multipliers))

    def _fitted_copy(
        self, plan: RegressionPlan, solution: Solution, C: float, reviews: list[KnowledgeRecord]
    ) -> PriorSVR:
        """What `Model.solve` returns."""
        fitted = clone(self).set_params(C=self.C if C == plan.settings.C else C)
        fitted._adopt_solution(plan, solution, C)
        fitted.knowledge_ += reviews
        return fitted


def _unless_scale(name: str, value: float | str) -> float | None:
    if not isinstance(value, str):
        return value
    check_choice(f"{name}, unless a number,", value, ["scale"])
    return None
