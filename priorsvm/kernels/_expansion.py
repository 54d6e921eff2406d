"""Functions in a kernel's Hilbert space: evaluation functionals, expansions and Nyström bases."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from priorsvm._data.matrices import Matrix, stack_rows, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm.exceptions import InputError
from priorsvm.kernels._base import Kernel
from priorsvm.kernels._learned import SoftBoxKernel
from priorsvm.kernels._prepared import PreparedRows, prepare
from priorsvm.kernels._standard import Linear

VALUE = -1  # in `along`, where no derivative is taken

# The finite-difference check of a user's derivative.
_ROWS_CHECKED = 5
_STEP = 1e-5
_DERIVATIVE_TOLERANCE = 1e-3

_RANK_CUTOFF = 1e-14
_DENSE_VALUES_PER_BATCH = 2**22
_GRAM_VALUES_PER_BATCH = 2**19
_MIN_BATCH = 64  # rows
_SPARSE_ROWS_PER_BATCH = 2**16


@dataclass(frozen=True, eq=False)
class Functionals:
    """Evaluation functionals. Number s maps f to f(X[s]), or to its derivative there.

    The derivative is by the column along[s], unless that is VALUE. Soft boxes have no derivative,
    and for f = θ·φ the functional gives the entry θ[along[s]] instead.
    """

    X: Matrix
    along: np.ndarray

    @classmethod
    def at(cls, X: Matrix, along: int | np.ndarray = VALUE) -> Functionals:
        """The values, or the derivatives along a column, at these rows."""
        return cls(X, np.full(X.shape[0], along))

    @classmethod
    def stacked(cls, parts: list[Functionals]) -> Functionals:
        along = np.concatenate([part.along for part in parts])
        return cls(stack_rows([part.X for part in parts]), along)

    def __len__(self) -> int:
        return len(self.along)

    @property
    def is_value(self) -> np.ndarray:
        """Where f itself is meant, so that F adds the intercept."""
        return self.along == VALUE

    def take(self, functionals: np.ndarray | slice) -> Functionals:
        return Functionals(take_rows(self.X, functionals), self.along[functionals])

    def same_as(self, other: Functionals) -> bool:
        return np.array_equal(self.along, other.along) and not (self.X != other.X).sum()

    def distinct(self) -> tuple[Functionals, np.ndarray]:
        """The distinct functionals in their order, and the inverse index."""
        if sparse.issparse(self.X) or not len(self):  # repeats only cost time
            return self, np.arange(len(self))
        keys = np.ascontiguousarray(np.column_stack([self.X, self.along]))
        as_bytes = keys.view(np.dtype((np.void, keys[0].nbytes)))  # which sort far faster
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        kept = np.sort(first)
        return self.take(kept), np.searchsorted(kept, first[inverse.ravel()])

    def linear_features(self) -> Matrix:
        """Rows x such that each functional gives w·x. For a derivative, x is a unit vector."""
        if self.is_value.all():
            return self.X
        slopes = np.flatnonzero(~self.is_value)
        unit_vectors = sparse.csr_array(
            (np.ones(len(slopes)), (slopes, self.along[slopes])), self.X.shape
        )
        return sparse.diags_array(self.is_value * 1.0, format="csr") @ self.X + unit_vectors

    def box_features(self, kernel: SoftBoxKernel) -> np.ndarray:
        """Rows u such that each functional gives θ·u."""
        rows = np.zeros((len(self), len(kernel.signed)))
        values = np.flatnonzero(self.is_value)
        for at in batch_slices(len(values), _DENSE_VALUES_PER_BATCH // len(kernel.signed)):
            rows[values[at]] = kernel.features(take_rows(self.X, values[at])).T
        entries = np.flatnonzero(~self.is_value)
        rows[entries, self.along[entries]] = 1
        return rows


def gram(kernel: Kernel, left: Functionals, right: Functionals) -> np.ndarray:
    """The Gram matrix of two sets of functionals: K, differentiated as each side requires."""
    if isinstance(kernel, SoftBoxKernel):
        return left.box_features(kernel) @ right.box_features(kernel).T
    matrix = np.empty((len(left), len(right)))
    for i, j in product(np.unique(left.along).tolist(), np.unique(right.along).tolist()):
        rows, columns = np.flatnonzero(left.along == i), np.flatnonzero(right.along == j)
        X, Y = take_rows(left.X, rows), take_rows(right.X, columns)
        if i == j == VALUE:
            points = prepare(kernel, Y)
            block = points.matrix(points.like(X))
        else:
            block = kernel._partial(X, Y, None if i == VALUE else i, None if j == VALUE else j)
        if block.shape == matrix.shape:
            return block
        matrix[np.ix_(rows, columns)] = block
    return matrix


def gram_times(kernel: Kernel, left: Functionals, right: Functionals, coef: Matrix) -> np.ndarray:
    """`gram(kernel, left, right) @ coef`, a few rows at a time."""
    batches = batch_slices(len(left), _GRAM_VALUES_PER_BATCH // (len(right) + 1) + _MIN_BATCH)
    blocks = [gram(kernel, left.take(at), right) @ coef for at in batches]
    return np.concatenate([np.empty((0, *coef.shape[1:])), *blocks])


def require_derivative(kernel: Kernel, X: Matrix, column: int) -> None:
    """Refuse a kernel that has no derivative, or a user's whose derivative is not that of K."""
    X = X[:_ROWS_CHECKED]
    kernel._derivative(X, X, None, column)
    if kernel._is_mercer() or sparse.issparse(X):
        return
    step = _STEP * np.eye(1, X.shape[1], column)
    for i, what in [(None, "x_column=None"), (column, "both columns")]:
        rise = kernel._partial(X, X + step, i, None) - kernel._partial(X, X - step, i, None)
        measured = rise / (2 * _STEP)
        error = np.abs(kernel._derivative(X, X, i, column) - measured).max()
        size = np.abs(measured).max() + _STEP * np.abs(kernel._matrix(X, X)).max()
        if error > _DERIVATIVE_TOLERANCE * size:
            raise InputError(
                f"The kernel's derivative with {what} differs by {error:.2g} from the differences "
                "of its own values. Check its formula and its sign."
            )


def row_batch_size(n_features: int, is_sparse: bool) -> int:
    """How many rows to process in one batch, so that copies of them stay small."""
    return _SPARSE_ROWS_PER_BATCH if is_sparse else _DENSE_VALUES_PER_BATCH // n_features


@dataclass(frozen=True, eq=False)
class Expansion:
    """f = Σ_j coef[j]·K(centres[j], ·), where K may be differentiated `along` a centre's column."""

    kernel: Kernel
    centres: Matrix
    coef: np.ndarray
    along: np.ndarray | None = None  # as in `Functionals`; None if there are no derivatives

    @classmethod
    def from_functionals(cls, kernel: Kernel, centres: Functionals, coef: np.ndarray) -> Expansion:
        """The shortest form of a combination of these functionals' representers."""
        if isinstance(kernel, Linear):
            return cls.of(kernel, centres.linear_features(), coef)
        if isinstance(kernel, SoftBoxKernel):
            return cls.from_box_weights(kernel, coef @ centres.box_features(kernel))
        along = centres.along[coef != 0]
        function = cls.of(kernel, centres.X, coef)
        return function if (along == VALUE).all() else replace(function, along=along)

    @classmethod
    def of(cls, kernel: Kernel, centres: Matrix, coef: np.ndarray) -> Expansion:
        """The shortest form: no unused centres, and one weight vector for the linear kernel."""
        if isinstance(kernel, Linear):
            return cls.from_linear_weights(kernel, centres.T @ coef)
        used = np.flatnonzero(coef)
        return cls(kernel, take_rows(centres, used), coef[used])

    @classmethod
    def from_linear_weights(cls, kernel: Kernel, w: np.ndarray) -> Expansion:
        """w·x, for a linear kernel. Its one centre is w."""
        return cls(kernel, w[None], np.ones(1))

    @classmethod
    def from_box_weights(cls, kernel: SoftBoxKernel, theta: np.ndarray) -> Expansion:
        """θ·φ. Each centre stands for an entry of θ, so its row is empty."""
        used = np.flatnonzero(theta)
        return cls(kernel, sparse.csr_array((len(used), kernel.mix.shape[1])), theta[used], used)

    @property
    def functionals(self) -> Functionals:
        return Functionals.at(self.centres, VALUE if self.along is None else self.along)

    def __call__(self, X: Matrix) -> np.ndarray:
        if self.along is not None and isinstance(self.kernel, SoftBoxKernel):
            return self.kernel.times(X, self.box_weights)
        if self.along is not None:
            # Only the derivatives need a matrix.
            own, slopes = self.functionals, np.flatnonzero(self.along != VALUE)
            values = Expansion.of(self.kernel, self.centres, self.coef * own.is_value)(X)
            at_rows = Functionals.at(X)
            return values + gram_times(self.kernel, at_rows, own.take(slopes), self.coef[slopes])
        values = np.zeros(X.shape[0])
        if len(self.coef):
            centres = self._prepared_centres
            for at in batch_slices(X.shape[0], row_batch_size(X.shape[1], sparse.issparse(X))):
                values[at] = centres.like(X[at]).times(centres, self.coef)
        return values

    def at(self, functionals: Functionals) -> np.ndarray:
        """Each functional applied to f."""
        if functionals.is_value.all():
            return self(functionals.X)
        values = np.empty(len(functionals))
        plain, others = map(np.flatnonzero, (functionals.is_value, ~functionals.is_value))
        values[plain] = self(take_rows(functionals.X, plain))
        rest = functionals.take(others)
        if isinstance(self.kernel, SoftBoxKernel):
            values[others] = self.box_weights[rest.along]
        else:
            values[others] = gram_times(self.kernel, rest, self.functionals, self.coef)
        return values

    def plus(self, other: Expansion) -> list[Expansion]:
        """The sum: one expansion if both have the same finite list of features, and else two."""
        kernel = self.kernel
        if isinstance(kernel, SoftBoxKernel) and other.kernel is kernel:
            return [Expansion.from_box_weights(kernel, self.box_weights + other.box_weights)]
        if isinstance(kernel, Linear) and isinstance(other.kernel, Linear):
            w = self.linear_weights + other.linear_weights
            return [Expansion.from_linear_weights(kernel, w)]
        return [self, other]

    def squared_norm(self) -> float:
        return float(self.coef @ self.at(self.functionals))

    @cached_property
    def _prepared_centres(self) -> PreparedRows:
        return prepare(self.kernel, self.centres)

    @property
    def linear_weights(self) -> np.ndarray:
        """w, for f = w·x with a linear kernel."""
        return self.functionals.linear_features().T @ self.coef

    @cached_property
    def box_weights(self) -> np.ndarray:
        """θ, for f = θ·φ on soft boxes."""
        assert isinstance(self.kernel, SoftBoxKernel)
        if self.along is None:
            return self.kernel.features(self.centres) @ self.coef
        return np.bincount(self.along, self.coef, len(self.kernel.signed))

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # no caches


@dataclass(frozen=True, eq=False)
class NystromBasis:
    """Orthonormal functions φ(x) = L⁻¹·K(centres, x), where L·Lᵀ is the centres' kernel matrix.

    For f = θ·φ, the squared norm ‖f‖² is just θ·θ.
    """

    kernel: Kernel
    centres: Matrix
    factor: np.ndarray

    @classmethod
    def spanning(
        cls, kernel: Kernel, X: Matrix, *, max_rank: int | None = None, cutoff: float = _RANK_CUTOFF
    ) -> NystromBasis:
        """A basis on the rows of X that are numerically independent, by pivoted Cholesky."""
        points = prepare(kernel, X)
        chosen, factor = pivoted_cholesky(points.matrix(points), max_rank, cutoff)
        return cls(kernel, take_rows(X, chosen), factor)

    def __len__(self) -> int:
        return len(self.factor)

    def project(self, kernel_values: np.ndarray) -> np.ndarray:
        """Coordinates of the function(s) with these values at the centres."""
        return solve_triangular(self.factor, kernel_values, lower=True, check_finite=False)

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


def pivoted_cholesky(
    matrix: np.ndarray, max_rank: int | None = None, cutoff: float = _RANK_CUTOFF
) -> tuple[np.ndarray, np.ndarray]:
    """The numerically independent rows of a kernel matrix, and the Cholesky factor on them."""
    factor, pivots, rank, _ = dpstrf(matrix, tol=cutoff * matrix.diagonal().max(), lower=1)
    if rank == 0:  # the kernel is zero on these rows, and so is any basis function
        return np.zeros(1, np.intp), np.ones((1, 1))
    rank = min(rank, max_rank or rank)
    return pivots[:rank].astype(np.intp) - 1, np.tril(factor[:rank, :rank])
