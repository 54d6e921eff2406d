"""The regressor."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from priorsvm._data.checks import check_choice, check_number, check_per_row, check_sample_weight
from priorsvm._data.labels import as_column
from priorsvm._data.table import stack_rows
from priorsvm._estimators.base import KernelModel
from priorsvm._model.assembly import problem_of
from priorsvm._model.fitting import read_controls
from priorsvm._model.landmarks import strata_of
from priorsvm._model.predictor import Predictor
from priorsvm._model.training import merge_and_encode, read_features
from priorsvm._problem.definition import Rows
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.dispatch import progress, solve, warn_if_unconverged


class PriorSVR(RegressorMixin, KernelModel):
    """Kernel regression through the classifier's problem, with two rows for each point.

    It minimises ½‖f‖² + C·Σ w_i·loss(y_i − f(x_i) − b). The parameters and fitted attributes not
    listed here are those of `PriorSVC`.

    Parameters
    ----------
    loss : {"epsilon_insensitive", "squared"}
        (|residual| − epsilon)₊, or residual², which ignores `epsilon`.
    epsilon : float
        In the units of y, which is not scaled.

    Examples
    --------
    >>> model = PriorSVR(kernel="linear", C=1000, epsilon=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(4).tolist()
    [7.0]
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True}
    __metadata_request__score: ClassVar = {"sample_weight": True}

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        epsilon: float = 0.1,
        kernel: Any = "rbf",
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> PriorSVR:
        """Fit to the rows of X and the numbers y."""
        squared = check_choice("loss", self.loss, ["epsilon_insensitive", "squared"]) == "squared"
        epsilon = check_number("epsilon", self.epsilon, at_least=0) * (not squared)
        table = read_features(self, X)
        y = check_per_row("y", as_column(y, len(table)), len(table))
        weight = check_sample_weight(sample_weight, len(table))
        distinct, points, encoder = merge_and_encode(self, table, weight, y)

        # The offset absorbs a shift of y, and the solvers measure accuracy against its spread.
        target, count = y[distinct.first], len(points)
        level = (target.min() + target.max()) / 2 if self.fit_intercept else 0.0
        side = np.repeat([1.0, -1.0], count)
        rows = Rows(
            stack_rows([encoder(points)] * 2),
            side,
            np.tile(distinct.weight, 2),
            side * np.tile(target - level, 2) - epsilon,
            np.empty((2 * count, 0)),
        )
        strata = strata_of(np.ones(2 * count), np.ones(2 * count), rows.cost)
        problem = problem_of(self, rows, strata, encoder, Hinge(2.0 if squared else 1.0), self.C)
        with progress(read_controls(self), self.verbose) as controls:
            solution = solve(problem, self.solver, controls)

        self._adopt(Predictor(encoder, [solution.f], solution.b + level))
        self._record(solution)
        self.intercept_ = np.array([solution.b + level])
        net = solution.multipliers[:count] - solution.multipliers[count:]
        self.support_ = np.flatnonzero(distinct.spread(net))
        warn_if_unconverged(solution.gap, solution.solver, controls)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function at the rows of X."""
        table = self._read(X)
        return self._predictor(table)
