"""The standard kernels, defined in numpy, and their names as estimator arguments.

`_prepared` evaluates the common ones faster, in compiled code.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances

from priorsvm._data.checks import check_choice, check_count, check_number, check_numbers
from priorsvm._data.matrices import Matrix, dense, take_column
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Custom, Kernel, TransformedKernel, WeightedSum

_DENSE_COLUMN_SHARE = 0.9  # the share of a sparse column's entries that are not zero

KernelLike = str | Kernel | Callable[[Any, Any], Any]


def squared_norms(X: Matrix) -> np.ndarray:
    """‖x‖² of each row."""
    return X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)


def _products(X: Matrix, Y: Matrix) -> np.ndarray:
    return dense(X @ Y.T)


def _squared_distances(X: Matrix, Y: Matrix) -> np.ndarray:
    if not (sparse.issparse(X) or sparse.issparse(Y)):
        return cdist(X, Y, "sqeuclidean")
    X = sparse.csr_array(X)
    Y = sparse.csr_array(Y)
    # Expanding the square loses digits on columns far from zero. Those are full columns, so
    # they can be taken out and subtracted directly.
    entries = np.bincount(Y.indices, minlength=Y.shape[1])
    full = np.flatnonzero(entries > _DENSE_COLUMN_SHARE * Y.shape[0])
    direct: np.ndarray | float = 0.0
    if len(full) and Y.shape[0] > 1:
        direct = cdist(dense(X[:, full]), dense(Y[:, full]), "sqeuclidean")
        rest = np.setdiff1d(np.arange(Y.shape[1]), full, assume_unique=True)
        X = X[:, rest]
        Y = Y[:, rest]
    distances = _products(-2 * X, Y)
    distances += squared_norms(X)[:, None]
    distances += squared_norms(Y)
    return np.maximum(distances, 0, out=distances) + direct


def _gamma(gamma: float | str, scale: float, n_features: int) -> float:
    if isinstance(gamma, str):
        named = {"scale": scale, "auto": 1 / n_features}
        return named[check_choice("gamma", gamma, list(named))]
    return check_number("gamma", gamma, above=0)


class _DotProductKernel(Kernel):
    """K = g(x·y)."""

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        """g, or its first or second derivative."""
        raise NotImplementedError

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self._g(_products(X, Y), 0)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self._g(squared_norms(X), 0)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        products = _products(X, Y)
        x_j = take_column(X, j)[:, None]
        if i is None:
            return self._g(products, 1) * x_j
        return self._g(products, 2) * x_j * take_column(Y, i) + (i == j) * self._g(products, 1)


class Linear(_DotProductKernel):
    """Linear kernel, K = x·y."""

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        return np.full_like(products, order == 1) if order else products

    def _formula(self) -> str:
        return "x·x′"


class Polynomial(_DotProductKernel):
    """Polynomial kernel, K = (gamma·x·y + coef0)^degree.

    Parameters
    ----------
    degree : int, default=3
        The degree, from 1 to 100.
    gamma : {"scale", "auto"} or float, default="scale"
        Scale of the dot product, above 0.
        "scale" is 1 / (n_features · variance of the encoded training rows), and "auto" is
        1 / n_features.
    coef0 : float, default=0.0
        Constant term. Below 0 the kernel may be indefinite, and a fit then refuses it.
    """

    def __init__(self, degree: int = 3, gamma: Any = "scale", coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        degree = check_count("degree", self.degree, at_most=100)
        gamma = _gamma(self.gamma, scale, n_features)
        return Polynomial(degree, gamma, check_number("coef0", self.coef0))

    def _is_mercer(self) -> bool:
        return self.coef0 >= 0

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        factor = math.perm(self.degree, order) * self.gamma**order
        return factor * (self.gamma * products + self.coef0) ** max(self.degree - order, 0)

    def _formula(self) -> str:
        return f"({self.gamma:.4g}·x·x′ + {self.coef0:g})^{{{self.degree}}}"


class _RadialKernel(Kernel):
    def __init__(self, gamma: Any = "scale") -> None:
        self.gamma = gamma

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.ones(X.shape[0])

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        return type(self)(_gamma(self.gamma, scale, n_features))


class Gaussian(_RadialKernel):
    """Gaussian (RBF) kernel, K = exp(−gamma·‖x − y‖²).

    Parameters
    ----------
    gamma : {"scale", "auto"} or float, default="scale"
        Inverse squared length scale, above 0. The source papers' σ² is 1 / gamma.
        "scale" is 1 / (n_features · variance of the encoded training rows), and "auto" is
        1 / n_features.
    """

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(X, Y))

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        def scaled_difference(column: int) -> np.ndarray:
            return (
                2 * self.gamma * np.subtract.outer(take_column(X, column), take_column(Y, column))
            )

        factor = scaled_difference(j)
        if i is not None:
            factor = 2 * self.gamma * (i == j) - scaled_difference(i) * factor
        return factor * np.exp(-self.gamma * _squared_distances(X, Y))

    def _formula(self) -> str:
        return f"exp(−{self.gamma:.4g}·‖x − x′‖²)"


class Laplacian(_RadialKernel):
    """Laplacian kernel, K = exp(−gamma·‖x − y‖₁), as in scikit-learn's `laplacian_kernel`.

    Parameters
    ----------
    gamma : {"scale", "auto"} or float, default="scale"
        Inverse length scale, above 0.
        "scale" is 1 / (n_features · variance of the encoded training rows), and "auto" is
        1 / n_features.
    """

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        if not (sparse.issparse(X) or sparse.issparse(Y)):
            return np.exp(-self.gamma * cdist(X, Y, "cityblock"))
        # Rebuilding from the parts gives the 32-bit indices that scikit-learn needs.
        X, Y = (
            sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape, copy=True)
            for rows in (sparse.csr_array(X), sparse.csr_array(Y))
        )
        return np.exp(-self.gamma * manhattan_distances(X, Y))

    def _formula(self) -> str:
        return f"exp(−{self.gamma:.4g}·‖x − x′‖₁)"


class GaussianMixture(WeightedSum):
    """Weighted sum of Gaussian kernels, K = Σ weights[j]·exp(−gammas[j]·‖x − y‖²).

    Parameters
    ----------
    gammas : sequence of float
        The inverse squared length scale of each component, above 0.
    weights : sequence of float, default=None
        The weight of each component, at least 0. If None, they are equal and sum to 1.
    """

    def __init__(self, gammas: Sequence[float], weights: Sequence[float] | None = None) -> None:
        self.gammas = gammas
        self.weights = weights

    def _parts(self) -> list[tuple[float, Kernel]]:
        weights = self.weights or [1 / len(self.gammas)] * len(self.gammas)
        return list(zip(weights, map(Gaussian, self.gammas), strict=True))

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        gammas = check_numbers("gammas", self.gammas, above=0)
        weights = (
            None if self.weights is None else check_numbers("weights", self.weights, at_least=0)
        )
        if weights and len(weights) != len(gammas):
            raise InputError(f"weights must have one entry for each of the {len(gammas)} gammas.")
        return GaussianMixture(gammas, weights)


class PowerSeries(_DotProductKernel):
    """Dot-product kernel with a finite power series, K = Σ coefficients[j]·(x·y)^j.

    Parameters
    ----------
    coefficients : sequence of float
        The coefficient of each power, from j = 0. None may be negative.
    """

    def __init__(self, coefficients: Sequence[float]) -> None:
        self.coefficients = coefficients

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        return polynomial.polyval(products, polynomial.polyder(self.coefficients, order))

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        return PowerSeries(check_numbers("coefficients", self.coefficients, at_least=0))


class Spline(Kernel):
    """Linear spline kernel with infinitely many knots.

    K is the product over the columns of 1 + xy + ∫ (x − t)₊(y − t)₊ dt. Here (z)₊ is max(z, 0),
    and the integral is over the knots t ≥ 0. The knots are mirrored for negative values, so that
    the kernel is valid on standardised data. Its values grow quickly with the number of columns;
    it suits a handful.

    References
    ----------
    .. [1] V. Vapnik, "Statistical Learning Theory", Wiley, 1998.
    """

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self._derivative(X, Y, None, None)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int | None) -> np.ndarray:
        matrix = np.ones((X.shape[0], Y.shape[0]))
        for column, (x, y) in enumerate(zip(dense(X).T, dense(Y).T, strict=True)):
            matrix *= _spline_factor(x[:, None], y, by_x=column == i, by_y=column == j)
        return matrix


def _spline_factor(x: np.ndarray, y: np.ndarray, by_x: bool, by_y: bool) -> np.ndarray:
    """The spline kernel on one column, or its derivative by either argument or both."""
    if by_x and not by_y:
        return _spline_factor(y, x, by_x=False, by_y=True)
    shared = (x * y > 0) * np.minimum(abs(x), abs(y))  # the length of the knots below both
    if by_x:
        return 1 + shared
    if by_y:
        return x + np.sign(y) * shared * (abs(x) - shared / 2)
    return 1 + x * y + shared**2 * (np.maximum(abs(x), abs(y)) / 2 - shared / 6)


class Regional(Kernel):
    """Gaussian kernel that lets the decision function jump at the boundary of a region.

    K is the Gaussian kernel, times exp(−edge) for each region that holds one row and not the
    other. The best decision jumps at the boundary of a region with its own costs. The regions are
    those of the model's scheme, and this must be the model's whole kernel.

    Parameters
    ----------
    gamma : {"scale", "auto"} or float, default="scale"
        Inverse squared length scale of the Gaussian kernel; see `Gaussian`.
    edge : float, default=2.0
        How much a boundary between two rows lowers log K, at least 0. At 0 regions are ignored.
    """

    def __init__(self, gamma: Any = "scale", edge: float = 2.0) -> None:
        self.gamma = gamma
        self.edge = edge

    def _with_numeric_params(self, scale: float, n_features: int) -> Kernel:
        raise InputError(
            "Regional takes its regions from a model's scheme, so it must be that model's whole "
            "kernel. After a fit, expansion_.kernel is the kernel that was used."
        )

    def _with_regions(self, scale: float, n_features: int, n_regions: int) -> Kernel:
        """The kernel for rows that end in an indicator column for each region."""
        gamma = _gamma(self.gamma, scale, n_features)
        edge = check_number("edge", self.edge, at_least=0)
        return RegionIndicatorKernel(Gaussian(gamma), n_regions, math.sqrt(edge / gamma))


class RegionIndicatorKernel(TransformedKernel):
    """A kernel on rows whose `last` columns, the region indicators, are scaled by a factor ≥ 0."""

    def __init__(self, kernel: Kernel, last: int, factor: float) -> None:
        self.kernel = kernel
        self.last = last
        self.factor = factor

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"{self.kernel!r} that sees the regions" if self.factor else repr(self.kernel)

    def warp(self, X: Matrix) -> Matrix:
        factors = np.ones(X.shape[1])
        factors[len(factors) - self.last :] = self.factor
        return X @ sparse.diags_array(factors) if sparse.issparse(X) else X * factors

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        return self.kernel._derivative(self.warp(X), self.warp(Y), i, j)


class ProjectedLinear(TransformedKernel):
    """K = (Px)·(Py), for a matrix P with a row for each believed term."""

    def __init__(self, projection: np.ndarray) -> None:
        self.projection = projection

    kernel = Linear()
    _operand_names = ()

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return "<linear in the terms of m>"

    def _formula(self) -> str:
        return "u(x)·u(x′)"

    def warp(self, X: Matrix) -> np.ndarray:
        return np.ascontiguousarray(dense(X @ self.projection.T))

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        left = self.warp(X) if i is None else np.tile(self.projection[:, i], (X.shape[0], 1))
        return np.outer(left @ self.projection[:, j], np.ones(Y.shape[0]))


def is_precomputed(kernel: KernelLike) -> bool:
    """Whether X will be the kernel's matrix, and not rows."""
    return isinstance(kernel, str) and kernel == "precomputed"


def as_kernel(
    kernel: KernelLike, gamma: Any = "scale", degree: int = 3, coef0: float = 0.0
) -> Kernel:
    """The kernel that an estimator's four kernel arguments describe."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type):
        raise InputError(f"kernel is the class {kernel.__name__}. Call it: {kernel.__name__}().")
    if callable(kernel):
        return Custom(kernel)
    if is_precomputed(kernel):
        raise InputError(
            'kernel="precomputed" works in PriorSVC and PriorSVR, on a matrix in memory. '
            "Tune it with scikit-learn's GridSearchCV."
        )
    named = {
        "rbf": Gaussian(gamma),
        "linear": Linear(),
        "poly": Polynomial(degree, gamma, coef0),
        "laplacian": Laplacian(gamma),
        "spline": Spline(),
        "region": Regional(gamma),
    }
    return named[check_choice("kernel, unless a Kernel or a function,", kernel, list(named))]
