"""The regressor."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from priorsvm._data.checks import check_choice, check_number
from priorsvm._estimators.base import KernelModel
from priorsvm._model.regression import fit_regression
from priorsvm._model.settings import Settings
from priorsvm._problem.losses import Hinge
from priorsvm.kernels._names import KernelLike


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

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> PriorSVR:
        """Fit to the rows of X and the numbers y."""
        squared = check_choice("loss", self.loss, ["epsilon_insensitive", "squared"]) == "squared"
        epsilon = check_number("epsilon", self.epsilon, at_least=0)
        settings = Settings.of(
            loss=Hinge(2.0 if squared else 1.0),
            C=self.C,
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
        fitted = fit_regression(settings, 0.0 if squared else epsilon, X, y, sample_weight)
        self._adopt(fitted.predictor, fitted.certificate)
        self.intercept_ = np.array([fitted.predictor.offset])
        self.support_ = fitted.support
        self._warn_if_unconverged(settings)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted function at the rows of X."""
        table = self._read(X)
        return self._predictor(table)
