"""Support vector clustering."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.metrics import pairwise_distances_argmin_min

from priorsvm._data.checks import check_number
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.diagnostics import warn_of_outliers
from priorsvm._data.encoder import Encoder
from priorsvm._data.matrices import dense
from priorsvm._data.outliers import MAX_SENTINELS, find_outliers
from priorsvm._data.summary import TableSummary
from priorsvm._data.table import Table, extremes_of
from priorsvm._data.unique_rows import UniqueRows
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._model.components import CorePoints
from priorsvm._model.fit import Certificate
from priorsvm._model.predictor import Predictor
from priorsvm._model.settings import Settings
from priorsvm._model.training import read_features, read_weights
from priorsvm._parallel import single_threaded_blas_for
from priorsvm._problem.definition import Problem
from priorsvm._problem.losses import Hinge
from priorsvm._solvers.dispatch import solve
from priorsvm._solvers.options import SolverOptions
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels._standard import Gaussian

_TIGHTER = 8
_FAR = 4  # kernel widths
_A_GROUP = 5  # rows


class SupportVectorClustering(ClusterMixin, BaseKernelEstimator):
    """Clusters of any shape, as the connected parts of the region where the rows lie.

    A one-class SVM with a Gaussian kernel draws a contour around all but a share `nu` of the rows.
    Two rows inside it are in one cluster if segments between rows link them without leaving it.
    A row outside joins the cluster of the nearest row inside.

    Parameters
    ----------
    gamma : float or "scale", optional
        Of the kernel exp(−gamma·distance²). A larger one gives a tighter contour and more clusters.
        By default it is 8 times "scale", since at "scale" most tables would be a single cluster.
    nu : float
        In (0, 1]: at most this share of the rows is left outside. Raise it if noise joins clusters.
    standardize, missing, tol
        As in `PriorSVC`. With `standardize=False`, the contour is that of `OneClassSVM`.

    Attributes
    ----------
    labels_ : ndarray
        Each training row's cluster. The largest is number 0.
    n_clusters_ : int
    outliers_ : ndarray
        Whether each training row lies outside the contour.
    support_, dual_coef_, intercept_ : ndarray
        As in `OneClassSVM`.
    objective_, duality_gap_ : float
        Of the one-class problem.

    Examples
    --------
    >>> X = [[0], [0.1], [0.2], [5], [5.1]]
    >>> SupportVectorClustering(gamma=2).fit_predict(X).tolist()
    [0, 0, 0, 1, 1]
    """

    _cores: CorePoints

    def __init__(
        self,
        *,
        gamma: float | str | None = None,
        nu: float = 0.3,
        standardize: bool = True,
        missing: str = "error",
        tol: float = 1e-4,
    ) -> None:
        self.gamma = gamma
        self.nu = nu
        self.standardize = standardize
        self.missing = missing
        self.tol = tol

    def fit(
        self, X: Any, y: object = None, sample_weight: ArrayLike | None = None
    ) -> SupportVectorClustering:
        """Find the clusters among the rows of X. y is ignored."""
        nu = check_number("nu", self.nu, above=0)
        if nu > 1:
            raise InputError(f"nu is a share of the rows, so it must be at most 1; got {nu!r}.")
        settings = Settings.of(
            loss=Hinge(1.0),
            gamma="scale" if self.gamma is None else self.gamma,
            standardize=self.standardize,
            missing=self.missing,
            tol=self.tol,
        )
        table = read_features(settings, X)
        weight = read_weights(sample_weight, len(table))
        distinct = UniqueRows.of(table, weight)
        encoder = _encoder(settings, table[distinct.first], distinct.weight)
        points = encoder(encoder.filled(table[distinct.first]))
        scale = encoder.gamma * (_TIGHTER if self.gamma is None else 1)
        kernel = settings.kernel._resolved(scale, points.shape[1])
        assert isinstance(kernel, Gaussian)
        width = float(kernel.gamma) ** -0.5

        with single_threaded_blas_for(len(table)):
            problem = Problem.one_class(points, distinct.weight, kernel, nu)
            solution = solve(problem, "auto", SolverOptions(settings.tol))
            # Rows on the contour are as far from it as the solver's tolerance lets them be.
            least_f = -solution.b * (1 - settings.tol)
            f = solution.f(points)
            is_core = f >= min(least_f, f.max())
            cores = CorePoints.of(
                dense(points[np.flatnonzero(is_core)]),
                distinct.weight[is_core],
                lambda tried: solution.f(tried) >= least_f,
                width,
            )

        _warn_of_strays(cores, dense(points[np.flatnonzero(~is_core)]), width)
        self._adopt(Predictor(encoder, [solution.f], solution.b), Certificate.of(solution))
        self._cores = cores
        filled = encoder.filled(table)
        multipliers = distinct.spread(solution.multipliers / distinct.weight) * weight
        self.labels_ = self._clusters_of(filled)
        self.n_clusters_ = int(cores.labels.max()) + 1
        self.outliers_ = self._predictor(filled) - solution.b < least_f
        self.support_ = np.flatnonzero(multipliers)
        self.dual_coef_ = multipliers[None, self.support_]
        self._column_formats = attached_formats(X)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The one-class function, which is above 0 inside the contour, and about 0 on it."""
        table = self._read(X)
        return self._predictor(table)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of the nearest training row that lies inside the contour."""
        return self._clusters_of(self._read(X))

    def _clusters_of(self, table: Table) -> np.ndarray:
        return self._cores.nearest(dense(self._predictor.encoder(table)))


def _encoder(settings: Settings, table: Table, weight: np.ndarray) -> Encoder:
    """Only a few distinct far values count as wild. More are a cluster to be found."""
    far = find_outliers(table, weight, extremes_of(table, weight))
    codes = [each for each in far if len(np.unique(each.outliers_in(table))) <= MAX_SENTINELS]
    summary = TableSummary.of(table, weight, tuple(codes))
    encoder = Encoder.of(table, summary, settings.standardize, settings.impute)
    warn_of_outliers(table, summary)
    return encoder.with_background(table, weight)


def _warn_of_strays(cores: CorePoints, outside: np.ndarray, width: float) -> None:
    """A group of less than the share nu may lie wholly outside the contour, however far away."""
    if len(outside) < _A_GROUP:
        return
    _, distances = pairwise_distances_argmin_min(outside, cores.points)
    if (strays := np.sum(distances > _FAR * width)) >= _A_GROUP:
        warn(
            f"{strays:,} outliers lie far from every cluster, and only join the nearest. If they "
            "form a group of their own, lower nu to less than its share of the rows.",
            DataWarning,
        )
