"""Functions in the span of kernel sections: expansions, and orthonormal bases for them."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import eigvalsh, solve_triangular
from scipy.linalg.lapack import dpstrf

from priorsvm._data.table import Matrix, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._boxes import SoftBoxes
from priorsvm.kernels._families import Linear
from priorsvm.kernels._points import prepare
from priorsvm.kernels._prepared import Points
from priorsvm.kernels._sites import Sites, gram

_RANK_CUTOFF = 1e-14
_DENSE_VALUES_AT_A_TIME = 2**22
_SPARSE_ROWS_AT_A_TIME = 2**16
_ROUNDING = 3e-7  # of the largest value; a user's kernel may be in single precision


def rows_at_a_time(columns: int, is_sparse: bool) -> int:
    """How many rows to work on together, so that copies of them stay small."""
    return _SPARSE_ROWS_AT_A_TIME if is_sparse else _DENSE_VALUES_AT_A_TIME // columns


@dataclass(frozen=True, eq=False)
class Expansion:
    """f = Σ_j coef[j]·K(centres[j], ·), where K may be differentiated `along` a centre's column."""

    kernel: Kernel
    centres: Matrix
    coef: np.ndarray
    along: np.ndarray | None = None  # as in `Sites`; None if there are no derivatives

    @classmethod
    def on_sites(cls, kernel: Kernel, sites: Sites, coef: np.ndarray) -> Expansion:
        """The shortest form of a combination of these sites' kernel sections."""
        if isinstance(kernel, Linear):
            return cls.of(kernel, sites.for_linear_kernel(), coef)
        if isinstance(kernel, SoftBoxes):
            return cls.of_boxes(kernel, coef @ sites.for_boxes(kernel))
        used = np.flatnonzero(coef)
        sites = sites.take(used)
        return cls(kernel, sites.X, coef[used], None if sites.are_values.all() else sites.along)

    @classmethod
    def of(cls, kernel: Kernel, centres: Matrix, coef: np.ndarray) -> Expansion:
        """The shortest form: no unused centres, and one weight vector for the linear kernel."""
        if isinstance(kernel, Linear):
            return cls(kernel, (centres.T @ coef)[None], np.ones(1))
        used = np.flatnonzero(coef)
        return cls(kernel, take_rows(centres, used), coef[used])

    @classmethod
    def of_boxes(cls, kernel: SoftBoxes, theta: np.ndarray) -> Expansion:
        """θ·φ. Each centre is an entry of θ, and lies nowhere."""
        used = np.flatnonzero(theta)
        return cls(kernel, sparse.csr_array((len(used), kernel.mix.shape[1])), theta[used], used)

    @property
    def sites(self) -> Sites:
        return Sites.at(self.centres) if self.along is None else Sites(self.centres, self.along)

    def __call__(self, X: Matrix) -> np.ndarray:
        if self.along is not None and isinstance(self.kernel, SoftBoxes):
            return self.kernel.times(X, self._weights_of_boxes)
        if self.along is not None:
            return self.at(Sites.at(X))
        values = np.zeros(X.shape[0])
        if len(self.coef):
            centres = self._prepared_centres
            for at in batch_slices(X.shape[0], rows_at_a_time(X.shape[1], sparse.issparse(X))):
                values[at] = centres.like(X[at]).times(centres, self.coef)
        return values

    def at(self, sites: Sites) -> np.ndarray:
        """The value or the derivative of f that each site stands for."""
        if self.along is None and sites.are_values.all():
            return self(sites.X)
        values = np.zeros(len(sites))
        for at in batch_slices(len(sites), _DENSE_VALUES_AT_A_TIME // (len(self.coef) + 1)):
            block = Sites(sites.X[at], sites.along[at])
            values[at] = gram(self.kernel, block, self.sites) @ self.coef
        return values

    def squared_norm(self) -> float:
        return float(self.coef @ self.at(self.sites))

    @cached_property
    def _prepared_centres(self) -> Points:
        return prepare(self.kernel, self.centres)

    @cached_property
    def _weights_of_boxes(self) -> np.ndarray:
        assert isinstance(self.kernel, SoftBoxes) and self.along is not None
        return np.bincount(self.along, self.coef, len(self.kernel.signed)) @ self.kernel.loadings

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # no caches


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
        chosen, factor = independent_part(points.matrix(points), most, cutoff)
        return cls(kernel, take_rows(X, chosen), factor)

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

        thread_map(fill, batch_slices(X.shape[0], 1024))
        return features

    def expansion(self, theta: np.ndarray) -> Expansion:
        return Expansion.of(self.kernel, self.centres, self.coefficients(theta))


def independent_part(
    matrix: np.ndarray, most: int | None = None, cutoff: float = _RANK_CUTOFF
) -> tuple[np.ndarray, np.ndarray]:
    """The numerically independent rows of a kernel matrix, and the Cholesky factor on them."""
    factor, pivots, rank, _ = dpstrf(matrix, tol=cutoff * matrix.diagonal().max(), lower=1)
    if rank == 0:  # the kernel is zero on these rows, and so is any basis function
        return np.zeros(1, np.intp), np.ones((1, 1))
    rank = min(rank, most or rank)
    return pivots[:rank].astype(np.intp) - 1, np.tril(factor[:rank, :rank])


def require_mercer(kernel: Kernel, X: Matrix, most: int = 1000) -> None:
    """Refuse a kernel that is not symmetric and positive semidefinite on up to `most` rows of X."""
    if not kernel._is_mercer() and X.shape[0]:
        rows = X[:: math.ceil(X.shape[0] / most)]
        require_semidefinite(kernel._matrix(rows, rows))


def require_symmetric(matrix: np.ndarray) -> None:
    """Refuse a kernel's matrix that differs from its transpose by more than rounding."""
    if np.abs(matrix - matrix.T).max() > _ROUNDING * np.abs(matrix).max():
        raise InputError("kernel is not symmetric: K(x, y) must equal K(y, x).")


def require_semidefinite(matrix: np.ndarray) -> None:
    """Refuse a kernel's matrix that would not give a convex problem."""
    require_symmetric(matrix)
    eigenvalues = eigvalsh(matrix)
    if eigenvalues[0] < -_ROUNDING * max(eigenvalues[-1], np.abs(matrix).max()):
        raise InputError(
            "kernel is indefinite, not positive semidefinite: its matrix on these rows has the "
            f"eigenvalue {eigenvalues[0]:.3g}, so the problem is not convex. Use a Mercer kernel "
            "(for a polynomial, coef0 >= 0)."
        )
