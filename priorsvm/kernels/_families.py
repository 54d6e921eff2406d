"""The kernel families, in plain numpy. These are the definitions; `_points` has the fast routes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances

from priorsvm._data.checks import check_choice, check_count, check_number
from priorsvm._data.table import Matrix, dense
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel


def squared_norms(X: Matrix) -> np.ndarray:
    return X.multiply(X).sum(axis=1) if sparse.issparse(X) else np.einsum("ij,ij->i", X, X)


def _products(X: Matrix, Y: Matrix) -> np.ndarray:
    return dense(X @ Y.T)


def _squared_distances(X: Matrix, Y: Matrix) -> np.ndarray:
    if not (sparse.issparse(X) or sparse.issparse(Y)):
        return cdist(X, Y, "sqeuclidean")
    X, Y = sparse.csr_array(X), sparse.csr_array(Y)
    # Expanding the square loses digits on columns far from zero. Those are full columns, so
    # they can be taken out and subtracted directly.
    full = np.flatnonzero(np.bincount(Y.indices, minlength=Y.shape[1]) > 0.9 * Y.shape[0])
    direct: Any = 0.0
    if len(full) and Y.shape[0] > 1:
        direct = cdist(dense(X[:, full]), dense(Y[:, full]), "sqeuclidean")
        rest = np.setdiff1d(np.arange(Y.shape[1]), full, assume_unique=True)
        X, Y = X[:, rest], Y[:, rest]
    distances = _products(-2 * X, Y)
    distances += squared_norms(X)[:, None]
    distances += squared_norms(Y)
    return np.maximum(distances, 0, out=distances) + direct


def _gamma(gamma: Any, scale: float, columns: int) -> float:
    if isinstance(gamma, str):
        return scale if check_choice("gamma", gamma, ["scale", "auto"]) == "scale" else 1 / columns
    return check_number("gamma", gamma, above=0)


def _numbers(name: str, values: Any, **limits: Any) -> list[float]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise InputError(f"{name} must be a list of numbers; got {values!r}.")
    return [check_number(f"Each of {name}", value, **limits) for value in values]


class Linear(Kernel):
    """K = x·y."""

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return _products(X, Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return squared_norms(X)


class Polynomial(Kernel):
    """K = (gamma·x·y + coef0)^degree."""

    def __init__(self, degree: int = 3, gamma: Any = "scale", coef0: float = 0.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return (self.gamma * _products(X, Y) + self.coef0) ** self.degree

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return (self.gamma * squared_norms(X) + self.coef0) ** self.degree

    def _resolved(self, scale: float, columns: int) -> Kernel:
        degree = check_count("degree", self.degree, at_most=100)
        return Polynomial(
            degree, _gamma(self.gamma, scale, columns), check_number("coef0", self.coef0)
        )

    def _is_mercer(self) -> bool:
        return self.coef0 >= 0


class _Radial(Kernel):
    def __init__(self, gamma: Any = "scale") -> None:
        self.gamma = gamma

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.ones(X.shape[0])

    def _resolved(self, scale: float, columns: int) -> Kernel:
        return type(self)(_gamma(self.gamma, scale, columns))


class Gaussian(_Radial):
    """K = exp(−gamma·‖x − y‖²). The sources' σ² is 1/gamma."""

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.exp(-self.gamma * _squared_distances(X, Y))


class Laplacian(_Radial):
    """K = exp(−gamma·‖x − y‖₁), as in scikit-learn."""

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        if not (sparse.issparse(X) or sparse.issparse(Y)):
            return np.exp(-self.gamma * cdist(X, Y, "cityblock"))
        # Rebuilding from the parts gives the 32-bit indices that scikit-learn needs.
        X, Y = (
            sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape, copy=True)
            for rows in (sparse.csr_array(X), sparse.csr_array(Y))
        )
        return np.exp(-self.gamma * manhattan_distances(X, Y))


class GaussianMixture(Kernel):
    """K = Σ weights[j]·exp(−gammas[j]·‖x − y‖²). The default weights are equal and sum to 1."""

    def __init__(self, gammas: Sequence[float], weights: Sequence[float] | None = None) -> None:
        self.gammas = gammas
        self.weights = weights

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.sum([weight * part._matrix(X, Y) for weight, part in self._parts()], axis=0)

    def _parts(self) -> list[tuple[float, Kernel]]:
        weights = self.weights or [1 / len(self.gammas)] * len(self.gammas)
        return list(zip(weights, map(Gaussian, self.gammas), strict=True))

    def _resolved(self, scale: float, columns: int) -> Kernel:
        gammas = _numbers("gammas", self.gammas, above=0)
        weights = None if self.weights is None else _numbers("weights", self.weights, at_least=0)
        if weights and len(weights) != len(gammas):
            raise InputError(f"weights must have one entry for each of the {len(gammas)} gammas.")
        return GaussianMixture(gammas, weights)


class PowerSeries(Kernel):
    """K = Σ coefficients[j]·(x·y)^j, from j = 0. No coefficient may be negative."""

    def __init__(self, coefficients: Sequence[float]) -> None:
        self.coefficients = coefficients

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return np.polynomial.polynomial.polyval(_products(X, Y), self.coefficients)

    def _resolved(self, scale: float, columns: int) -> Kernel:
        return PowerSeries(_numbers("coefficients", self.coefficients, at_least=0))


class Spline(Kernel):
    """The product over columns of 1 + xy + ∫ (x − t)₊(y − t)₊ dt: linear splines, knots t ≥ 0.

    The knots are mirrored for negative values, so that the kernel is valid on standardised data.
    Its values grow quickly with the number of columns; it suits a handful.
    """

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        matrix = np.ones((X.shape[0], Y.shape[0]))
        for x, y in zip(dense(X).T, dense(Y).T, strict=True):
            product = np.outer(x, y)
            low, high = np.minimum.outer(abs(x), abs(y)), np.maximum.outer(abs(x), abs(y))
            matrix *= 1 + product + (product > 0) * low**2 * (high / 2 - low / 6)
        return matrix


class Custom(Kernel):
    """A function of two row matrices that returns their kernel matrix.

    It may be called from several threads at once. It is refused if found not to be symmetric and
    positive semidefinite, and a model that holds it cannot be saved.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        matrix = np.array(dense(self.function(X, Y)), dtype=np.float64)
        if matrix.shape != (X.shape[0], Y.shape[0]):
            raise InputError(
                f"kernel returned shape {matrix.shape} for {X.shape[0]} and {Y.shape[0]} rows. "
                "It must take two matrices of rows and return one value for each pair."
            )
        if not np.isfinite(matrix).all():
            raise InputError("kernel returned NaN or infinity. It must be finite on all rows.")
        return matrix

    def _is_mercer(self) -> bool:
        return False


KernelLike = str | Kernel | Callable[[Any, Any], Any]


def as_kernel(
    kernel: KernelLike, gamma: float | str = "scale", degree: int = 3, coef0: float = 0.0
) -> Kernel:
    """The kernel that an estimator's four kernel arguments describe."""
    if isinstance(kernel, Kernel):
        return kernel
    if callable(kernel):
        return Custom(kernel)
    named = {
        "rbf": Gaussian(gamma),
        "linear": Linear(),
        "poly": Polynomial(degree, gamma, coef0),
        "laplacian": Laplacian(gamma),
        "spline": Spline(),
    }
    return named[check_choice("kernel, unless a Kernel or a function,", kernel, list(named))]
