"""Support vector clustering: the connected components of a one-class SVM's positive set.

Two points are linked if the segment between them stays in that set. Testing all pairs would take
quadratic time, so near ones are tested first, and then only those that could join two components.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import ClusterMixin
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.neighbors import NearestNeighbors

from priorsvm._data.checks import check_number
from priorsvm._data.column_formats import attached_formats
from priorsvm._data.ignored import Ignore
from priorsvm._data.matrices import dense
from priorsvm._data.outliers import MAX_SENTINELS, OutlierThresholds, find_outliers
from priorsvm._data.table import Table, TableLike, extremes_of
from priorsvm._estimators.base import BaseKernelEstimator
from priorsvm._model.fit_input import FitInput, read_fit_input, read_X
from priorsvm._model.predictor import Predictor
from priorsvm._model.settings import Settings
from priorsvm._model.training_set import fit_encoder
from priorsvm._parallel import batch_slices, single_threaded_blas_for
from priorsvm._warnings import warn
from priorsvm.exceptions import DataWarning, InputError
from priorsvm.kernels._standard import Gaussian

Membership = Callable[[np.ndarray], np.ndarray]  # whether each point is in the set

_DEFAULT_GAMMA = 8  # times "scale"
_FAR = 4  # kernel widths
_MIN_GROUP_SIZE = 5  # rows
_N_NEIGHBOURS = 8
_STEPS_PER_WIDTH = 10  # along a segment; the function cannot change much within one
_STEP_LIMITS = (3, 200)
_BATCH_SIZE = 2000  # segments
_MAX_COMPONENTS_PAIRED = 200  # beyond this the width is far too small, and near pairs must do


class SupportVectorClustering(ClusterMixin, BaseKernelEstimator):
    """Clusters of any shape, as the connected components of the region where the rows lie.

    A one-class SVM with a Gaussian kernel draws a contour around all but a share `nu` of the rows.
    Two rows inside it are in one cluster if segments between rows link them without leaving it
    [1]. A row outside joins the cluster of the nearest row inside.

    Parameters
    ----------
    gamma : float or "scale", default=None
        Of the kernel exp(−gamma·distance²). A larger one gives a tighter contour and more clusters.
        By default it is 8 times "scale", since at "scale" most tables would be a single cluster.
    nu : float, default=0.3
        In (0, 1]: at most this share of the rows is left outside. Raise it if noise joins clusters.
    standardize : bool, default=True
        Scale numeric columns to mean 0 and variance 1. Without that, the contour is that of
        scikit-learn's `OneClassSVM`.
    missing : {"error", "impute"}, default="error"
        "impute" replaces a missing value by the training mean, or the most frequent category.
    tol : float, default=1e-4
        The largest `duality_gap_` accepted without a `ConvergenceWarning`.
    ignore : list of str or int, default=None
        Columns that play no part, such as an identifier.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each training row's cluster. The largest is number 0.
    n_clusters_ : int
        The number of clusters.
    outliers_ : ndarray of shape (n_samples,)
        Whether each training row lies outside the contour.
    support_ : ndarray of shape (n_support,)
        The positions in X of the support vectors.
    dual_coef_ : ndarray of shape (1, n_support)
        Their dual variables, scaled as in `OneClassSVM`.
    objective_, duality_gap_, solver_, n_iter_, n_features_in_, feature_names_in_
        As in `PriorSVC`.

    References
    ----------
    .. [1] A. Ben-Hur, D. Horn, H. T. Siegelmann and V. Vapnik, "Support Vector Clustering", Journal
       of Machine Learning Research 2, 2001.

    Examples
    --------
    >>> X = [[0], [0.1], [0.2], [5], [5.1]]
    >>> SupportVectorClustering(gamma=2).fit_predict(X).tolist()
    [0, 0, 0, 1, 1]
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    _inliers: InlierPoints

    def __init__(
        self,
        *,
        gamma: float | str | None = None,
        nu: float = 0.3,
        standardize: bool = True,
        missing: str = "error",
        tol: float = 1e-4,
        ignore: Ignore = None,
    ) -> None:
        self.gamma = gamma
        self.nu = nu
        self.standardize = standardize
        self.missing = missing
        self.tol = tol
        self.ignore = ignore

    def fit(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> SupportVectorClustering:
        """Find the clusters.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The training rows, in raw units. Columns may be categorical.
        y : object, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row matters.
        groups : array-like of shape (n_samples,), default=None
            As for the other estimators. No row is held out here, so they change nothing.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        from priorsvm._solvers.working_set import solve_one_class  # which loads numba

        nu = check_number("nu", self.nu, above=0)
        if nu > 1:
            raise InputError(f"nu is a share of the rows, so it must be at most 1; got {nu!r}.")
        settings = Settings.of(self, gamma="scale" if self.gamma is None else self.gamma)
        table, roles = read_X(X, settings.impute, settings.ignore)
        y = np.zeros(len(table))
        data = read_fit_input(table, y, sample_weight, groups=groups, target="continuous")
        rows, unique_rows = data.unique()
        encoder = replace(fit_encoder(settings, rows, _sentinels(rows)), roles=roles)
        points = encoder(encoder.imputed(rows.table))
        scale = encoder.gamma * (_DEFAULT_GAMMA if self.gamma is None else 1)
        kernel = settings.kernel._resolved(scale, points.shape[1])
        assert isinstance(kernel, Gaussian)
        width = float(kernel.gamma) ** -0.5

        with single_threaded_blas_for(len(table)):
            solution = solve_one_class(points, rows.weight, kernel, nu, settings.tol)
            # Rows on the contour are as far from it as the solver's tolerance lets them be.
            level = -solution.b * (1 - settings.tol)
            f = solution.f(points)
            is_inlier = f >= min(level, f.max())
            inside, outside = (dense(points[np.flatnonzero(m)]) for m in (is_inlier, ~is_inlier))
            labels = _components(inside, lambda tried: solution.f(tried) >= level, width)
        by_weight = np.argsort(-np.bincount(labels, rows.weight[is_inlier]), kind="stable")

        _warn_of_far_outliers(inside, outside, width)
        self._set_function(Predictor(encoder, [solution.f], solution.b), [solution])
        self._inliers = InlierPoints(inside, np.argsort(by_weight)[labels])
        imputed = encoder.imputed(table)
        dual_coef = (solution.multipliers / rows.weight)[unique_rows.inverse] * data.weight
        self.labels_ = self._nearest_cluster(imputed)
        self.n_clusters_ = len(by_weight)
        self.outliers_ = self._predictor(imputed) - solution.b < level
        self._set_support(dual_coef[None])
        self._column_formats = attached_formats(X)
        return self

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Compute the one-class SVM's function.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n_samples,)
            Above 0 inside the contour, and about 0 on it.
        """
        return self._raw_predict(X)[1]

    def predict(self, X: TableLike) -> np.ndarray:
        """Assign rows to clusters.

        Parameters
        ----------
        X : {array-like, DataFrame, sparse matrix} of shape (n_samples, n_features)
            The rows, in raw units.

        Returns
        -------
        ndarray of shape (n_samples,)
            The cluster of the nearest training row that lies inside the contour.
        """
        return self._nearest_cluster(self._read(X))

    def _nearest_cluster(self, table: Table) -> np.ndarray:
        X = dense(self._predictor.encoder(table))
        index = NearestNeighbors(n_neighbors=1).fit(self._inliers.points)
        return self._inliers.labels[index.kneighbors(X, return_distance=False)[:, 0]]


@dataclass(frozen=True, eq=False)
class InlierPoints:
    """The encoded training rows inside the contour, and each one's cluster."""

    points: np.ndarray
    labels: np.ndarray


def _sentinels(rows: FitInput) -> OutlierThresholds:
    """Only a few distinct far values count as sentinels. More are a cluster to be found."""
    table = rows.table
    far = find_outliers(table, rows.weight, extremes_of(table, rows.weight))
    return tuple(each for each in far if len(np.unique(each.outliers_in(table))) <= MAX_SENTINELS)


def _warn_of_far_outliers(inside: np.ndarray, outside: np.ndarray, width: float) -> None:
    """A group of less than the share nu may lie wholly outside the contour, however far away."""
    if len(outside) < _MIN_GROUP_SIZE:
        return
    _, distances = pairwise_distances_argmin_min(outside, inside)
    if (n_far := np.sum(distances > _FAR * width)) >= _MIN_GROUP_SIZE:
        warn(
            f"{n_far:,} outliers lie far from every cluster, and only join the nearest. If they "
            "form a group of their own, lower nu to less than its share of the rows.",
            DataWarning,
        )


def _components(points: np.ndarray, is_inside: Membership, width: float) -> np.ndarray:
    """The number of each point's component. `width` is the kernel's, in the points' units."""

    def merge(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        for at in batch_slices(pairs.shape[1], _BATCH_SIZE):
            first, second = pairs[:, at][:, labels[pairs[0, at]] != labels[pairs[1, at]]]
            if len(first):
                linked = _stay_inside(points[first], points[second], is_inside, width)
                edges = (np.ones(linked.sum()), (labels[first[linked]], labels[second[linked]]))
                graph = sparse.coo_array(edges, shape=(labels.max() + 1,) * 2)
                labels = connected_components(graph, directed=False)[1][labels]
        return labels

    rows = np.arange(len(points))
    labels = merge(rows, _near_pairs(points, rows, rows))
    while 1 < (count := labels.max() + 1) <= _MAX_COMPONENTS_PAIRED:
        pairs = [_near_pairs(points, rows[labels == k], rows[labels != k]) for k in range(count)]
        labels = merge(labels, np.hstack(pairs))
        if labels.max() + 1 == count:
            break
    return labels


def _near_pairs(points: np.ndarray, starts: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each start with each of its nearest candidates, as two rows. The very nearest come first."""
    count = min(_N_NEIGHBOURS, len(candidates))
    index = NearestNeighbors(n_neighbors=count).fit(points[candidates])
    ends = candidates[index.kneighbors(points[starts], return_distance=False)]
    return np.array([np.tile(starts, count), ends.T.ravel()])


def _stay_inside(
    first: np.ndarray, second: np.ndarray, is_inside: Membership, width: float
) -> np.ndarray:
    """Whether each segment does. Its middle is likeliest to fail, and is tried first."""
    holds = is_inside((first + second) / 2)
    if not holds.any():
        return holds
    first, second = first[holds], second[holds]
    widths = np.linalg.norm(second - first, axis=1) / width
    steps = np.clip(np.ceil(_STEPS_PER_WIDTH * widths), *_STEP_LIMITS).astype(int)
    segment = np.repeat(np.arange(len(steps)), steps)
    starts = np.cumsum(steps) - steps
    along = (np.arange(len(segment)) - starts[segment] + 0.5) / steps[segment]
    tried = first[segment] + along[:, None] * (second - first)[segment]
    holds[holds] = np.logical_and.reduceat(is_inside(tried), starts)
    return holds
