"""Functions in the span of kernel sections: expansions, and orthonormal bases for them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh, solve_triangular
from scipy.linalg.lapack import dpstrf

from priorsvm._data.table import Matrix, take_rows
from priorsvm._runtime.threads import spans, thread_map
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import Linear
from priorsvm.kernels._points import prepare

_RANK_CUTOFF = 1e-14
_DENSE_VALUES_AT_A_TIME = 2**22
_SPARSE_ROWS_AT_A_TIME = 2**16


def rows_at_a_time(columns: int, is_sparse: bool) -> int:
    """How many rows to work on together, so that copies of them stay small."""
    return _SPARSE_ROWS_AT_A_TIME if is_sparse else _DENSE_VALUES_AT_A_TIME // columns


@dataclass(frozen=True, eq=False)
class Expansion:
    """f = Σ_j coef[j]·K(centres[j], ·)."""

    kernel: Kernel
    centres: Matrix
    coef: np.ndarray

    @classmethod
    def of(cls, kernel: Kernel, centres: Matrix, coef: np.ndarray) -> Expansion:
        """The shortest form: no unused centres, and one weight vector for the linear kernel."""
        if isinstance(kernel, Linear):
            return cls(kernel, (centres.T @ coef)[None], np.ones(1))
        used = np.flatnonzero(coef)
        return cls(kernel, take_rows(centres, used), coef[used])

    def __call__(self, X: Matrix) -> np.ndarray:
        values = np.zeros(X.shape[0])
        if len(self.coef):
            centres = prepare(self.kernel, self.centres)
            for at in spans(X.shape[0], rows_at_a_time(X.shape[1], sparse.issparse(X))):
                values[at] = centres.like(X[at]).times(centres, self.coef)
        return values

    def squared_norm(self) -> float:
        return float(self.coef @ self(self.centres))


@dataclass(frozen=True, eq=False)
class Basis:
    """Orthonormal functions φ(x) = L⁻¹·K(centres, x), where L·Lᵀ is the centres' kernel matrix.

    For f = θ·φ, the squared norm ‖f‖² is just θ·θ.
    """

    kernel: Kernel
    centres: Matrix
    factor: np.ndarray

    @classmethod
    def spanning(
        cls, kernel: Kernel, X: Matrix, *, most: int | None = None, cutoff: float = _RANK_CUTOFF
    ) -> Basis:
        """A basis on the rows of X that are numerically independent, by pivoted Cholesky."""
        points = prepare(kernel, X)
        gram = points.matrix(points)
        factor, pivots, rank, _ = dpstrf(gram, tol=cutoff * gram.diagonal().max(), lower=1)
        if rank == 0:  # the kernel is zero on these rows, and so is any basis function
            return cls(kernel, X[:1], np.ones((1, 1)))
        rank = min(rank, most or rank)
        chosen = pivots[:rank].astype(np.intp) - 1
        return cls(kernel, take_rows(X, chosen), np.tril(factor[:rank, :rank]))

    def __len__(self) -> int:
        return len(self.factor)

    def project(self, sections: np.ndarray) -> np.ndarray:
        """Coordinates of the function(s) with these values at the centres, in their precision."""
        factor = self.factor.astype(sections.dtype, copy=False)
        return solve_triangular(factor, sections, lower=True, check_finite=False)

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        return solve_triangular(self.factor, theta, lower=True, trans="T", check_finite=False)

    def features(self, X: Matrix) -> np.ndarray:
        centres = prepare(self.kernel, self.centres)
        features = np.empty((X.shape[0], len(self)))

        def fill(at: slice) -> None:
            features[at] = self.project(centres.matrix(centres.like(X[at])).T).T

        thread_map(fill, spans(X.shape[0], 1024))
        return features

    def expansion(self, theta: np.ndarray) -> Expansion:
        return Expansion.of(self.kernel, self.centres, self.coefficients(theta))


def require_mercer(kernel: Kernel, X: Any, most: int = 1000) -> None:
    """Refuse a kernel that is not symmetric and positive semidefinite on up to `most` rows of X."""
    if kernel._is_mercer() or not X.shape[0]:
        return
    rows = X[:: -(-X.shape[0] // most)]
    gram = kernel._matrix(rows, rows)
    size = np.abs(gram).max()
    if np.abs(gram - gram.T).max() > 1e-7 * size:
        raise InputError("kernel is not symmetric: K(x, y) must equal K(y, x).")
    eigenvalues = eigvalsh(gram)
    if eigenvalues[0] < -1e-8 * max(eigenvalues[-1], size):
        raise InputError(
            "kernel is indefinite, not positive semidefinite: its matrix on these rows has the "
            f"eigenvalue {eigenvalues[0]:.3g}, so the problem is not convex. Use a Mercer kernel "
            "(for a polynomial, coef0 >= 0)."
        )
