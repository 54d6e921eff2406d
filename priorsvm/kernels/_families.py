"""The kernel families, in plain numpy. These are the definitions; `_points` has the fast routes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances

from priorsvm._data.checks import check_choice, check_count, check_number
from priorsvm._data.table import Matrix, dense
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._compiler import compiles

_FULL_COLUMN = 0.9  # the share of a sparse column's entries that are not zero
_WORTH_COMPILING = 1e6  # subtractions


def squared_norms(X: Matrix) -> np.ndarray:
    """‖x‖² of each row."""
    return X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)


def _products(X: Matrix, Y: Matrix) -> np.ndarray:
    return dense(X @ Y.T)


def _column(X: Matrix, j: int) -> np.ndarray:
    return dense(X[:, [j]]).ravel()


def _squared_distances(X: Matrix, Y: Matrix) -> np.ndarray:
    if not (sparse.issparse(X) or sparse.issparse(Y)):
        return cdist(X, Y, "sqeuclidean")
    X = sparse.csr_array(X)
    Y = sparse.csr_array(Y)
    # Expanding the square loses digits on columns far from zero. Those are full columns, so
    # they can be taken out and subtracted directly.
    entries = np.bincount(Y.indices, minlength=Y.shape[1])
    full = np.flatnonzero(entries > _FULL_COLUMN * Y.shape[0])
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


def _gamma(gamma: float | str, scale: float, columns: int) -> float:
    if isinstance(gamma, str):
        named = {"scale": scale, "auto": 1 / columns}
        return named[check_choice("gamma", gamma, list(named))]
    return check_number("gamma", gamma, above=0)


def _numbers(name: str, values: Any, **limits: Any) -> list[float]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise InputError(f"{name} must be a list of numbers; got {values!r}.")
    return [check_number(f"Each of {name}", value, **limits) for value in values]


class _OfProducts(Kernel):
    """K = g(x·y)."""

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        """The first or second derivative of g."""
        raise NotImplementedError

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        products = _products(X, Y)
        x_j = _column(X, j)[:, None]
        if i is None:
            return self._g(products, 1) * x_j
        return self._g(products, 2) * x_j * _column(Y, i) + (i == j) * self._g(products, 1)


class Linear(_OfProducts):
    """K = x·y."""

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        return np.full_like(products, order == 1)

    def _formula(self) -> str:
        return "x·x′"

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return _products(X, Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return squared_norms(X)


class Polynomial(_OfProducts):
    """K = (gamma·x·y + coef0)^degree."""

    def __init__(self, degree: int = 3, gamma: Any = "scale", coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return (self.gamma * _products(X, Y) + self.coef0) ** self.degree

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return (self.gamma * squared_norms(X) + self.coef0) ** self.degree

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        degree = check_count("degree", self.degree, at_most=100)
        return Polynomial(
            degree, _gamma(self.gamma, scale, columns), check_number("coef0", self.coef0)
        )

    def _is_mercer(self) -> bool:
        return self.coef0 >= 0

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        factor = math.perm(self.degree, order) * self.gamma**order
        return factor * (self.gamma * products + self.coef0) ** max(self.degree - order, 0)

    def _formula(self) -> str:
        return f"({self.gamma:.4g}·x·x′ + {self.coef0:g})^{{{self.degree}}}"


class _Radial(Kernel):
    def __init__(self, gamma: Any = "scale") -> None:
        self.gamma = gamma

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.ones(X.shape[0])

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        return type(self)(_gamma(self.gamma, scale, columns))


class Gaussian(_Radial):
    """K = exp(−gamma·‖x − y‖²). The sources' σ² is 1/gamma."""

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(X, Y))

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        def pull(column: int) -> np.ndarray:
            return 2 * self.gamma * np.subtract.outer(_column(X, column), _column(Y, column))

        factor = pull(j) if i is None else 2 * self.gamma * (i == j) - pull(i) * pull(j)
        return factor * np.exp(-self.gamma * _squared_distances(X, Y))

    def _formula(self) -> str:
        return f"exp(−{self.gamma:.4g}·‖x − x′‖²)"


class Laplacian(_Radial):
    """K = exp(−gamma·Σ|x − y|), summed over the columns, as in scikit-learn."""

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        if not (sparse.issparse(X) or sparse.issparse(Y)):
            if X.size * len(Y) > _WORTH_COMPILING and compiles():
                from priorsvm.kernels._manhattan import laplacian_matrix

                return laplacian_matrix(self.gamma * (X - Y[0]), self.gamma * (Y - Y[0]))
            return np.exp(-self.gamma * cdist(X, Y, "cityblock"))
        # Rebuilding from the parts gives the 32-bit indices that scikit-learn needs.
        X, Y = (
            sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape, copy=True)
            for rows in (sparse.csr_array(X), sparse.csr_array(Y))
        )
        return np.exp(-self.gamma * manhattan_distances(X, Y))

    def _formula(self) -> str:
        return f"exp(−{self.gamma:.4g}·‖x − x′‖₁)"


class GaussianMixture(Kernel):
    """K = Σ weights[j]·exp(−gammas[j]·‖x − y‖²). The default weights are equal and sum to 1."""

    def __init__(self, gammas: Sequence[float], weights: Sequence[float] | None = None) -> None:
        self.gammas = gammas
        self.weights = weights

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.sum([weight * part._matrix(X, Y) for weight, part in self._parts()], axis=0)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        terms = [weight * part._derivative(X, Y, i, j) for weight, part in self._parts()]
        return np.sum(terms, axis=0)

    def _parts(self) -> list[tuple[float, Kernel]]:
        weights = self.weights or [1 / len(self.gammas)] * len(self.gammas)
        return list(zip(weights, map(Gaussian, self.gammas), strict=True))

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        gammas = _numbers("gammas", self.gammas, above=0)
        weights = None if self.weights is None else _numbers("weights", self.weights, at_least=0)
        if weights and len(weights) != len(gammas):
            raise InputError(f"weights must have one entry for each of the {len(gammas)} gammas.")
        return GaussianMixture(gammas, weights)


class PowerSeries(_OfProducts):
    """K = Σ coefficients[j]·(x·y)^j, from j = 0. No coefficient may be negative."""

    def __init__(self, coefficients: Sequence[float]) -> None:
        self.coefficients = coefficients

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return polynomial.polyval(_products(X, Y), self.coefficients)

    def _g(self, products: np.ndarray, order: int) -> np.ndarray:
        return polynomial.polyval(products, polynomial.polyder(self.coefficients, order))

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        return PowerSeries(_numbers("coefficients", self.coefficients, at_least=0))


class Spline(Kernel):
    """Linear splines: the product over the columns of 1 + xy + ∫ (x − t)₊(y − t)₊ dt.

    Here (z)₊ is max(z, 0), and the integral is over the knots t ≥ 0. The knots are mirrored for
    negative values, so that the kernel is valid on standardised data. Its values grow quickly with
    the number of columns; it suits a handful.
    """

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self._partial(X, Y, None, None)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        return self._partial(X, Y, i, j)

    def _partial(self, X: Matrix, Y: Matrix, i: int | None, j: int | None) -> np.ndarray:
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
