"""Sites: the places at which a problem looks at f, for its value or for a derivative."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from priorsvm._data.table import Matrix, stack_rows, take_rows
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._boxes import SoftBoxes
from priorsvm.kernels._points import prepare

VALUE = -1  # in `along`, where no derivative is taken

_ROWS_CHECKED = 5
_STEP = 1e-5
_DERIVATIVE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Sites:
    """Site s stands for f(X[s]) if along[s] is VALUE, and else for ∂f/∂x_along[s] there.

    With soft boxes, which have no derivative, it stands for that coefficient of f.
    """

    X: Matrix
    along: np.ndarray

    @classmethod
    def at(cls, X: Matrix, along: int = VALUE) -> Sites:
        """The values, or the derivatives along one column, at these rows."""
        return cls(X, np.full(X.shape[0], along))

    @classmethod
    def stacked(cls, parts: list[Sites]) -> Sites:
        along = np.concatenate([part.along for part in parts])
        return cls(stack_rows([part.X for part in parts]), along)

    def __len__(self) -> int:
        return len(self.along)

    @property
    def are_values(self) -> np.ndarray:
        """Where f itself is meant, so that F adds the offset."""
        return self.along == VALUE

    def take(self, sites: np.ndarray) -> Sites:
        return Sites(take_rows(self.X, sites), self.along[sites])

    def same_as(self, other: Sites) -> bool:
        return np.array_equal(self.along, other.along) and not (self.X != other.X).sum()

    def distinct(self) -> tuple[Sites, np.ndarray]:
        """The sites without repeats, in their order, and the place of each site among those."""
        if sparse.issparse(self.X):  # repeats only cost time
            return self, np.arange(len(self))
        keys = np.column_stack([self.X, self.along])
        _, first, kind = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        kept = np.sort(first)
        return self.take(kept), np.searchsorted(kept, first[kind.ravel()])

    def by_column(self) -> Iterator[tuple[int | None, np.ndarray]]:
        """Each column that derivatives are taken along, or None for values, and its sites."""
        for column in np.unique(self.along).tolist():
            yield None if column == VALUE else column, np.flatnonzero(self.along == column)

    def for_linear_kernel(self) -> Matrix:
        """Rows x such that each site is w·x. The slope along a column is w times a unit vector."""
        if self.are_values.all():
            return self.X
        slopes = np.flatnonzero(~self.are_values)
        units = sparse.csr_array((np.ones(len(slopes)), (slopes, self.along[slopes])), self.X.shape)
        return sparse.diags_array(self.are_values * 1.0, format="csr") @ self.X + units

    def for_boxes(self, kernel: SoftBoxes) -> np.ndarray:
        """Rows such that each site is θ times its row."""
        rows = np.zeros((len(self), len(kernel.signed)))
        values = np.flatnonzero(self.are_values)
        rows[values] = kernel.features(take_rows(self.X, values)).T
        entries = np.flatnonzero(~self.are_values)
        rows[entries, self.along[entries]] = 1
        return rows


def gram(kernel: Kernel, left: Sites, right: Sites) -> np.ndarray:
    """Entry (s, t) is what site s gives for the kernel section of site t."""
    if isinstance(kernel, SoftBoxes):
        return left.for_boxes(kernel) @ right.for_boxes(kernel).T
    matrix = np.empty((len(left), len(right)))
    for i, rows in left.by_column():
        for j, columns in right.by_column():
            X = take_rows(left.X, rows)
            Y = take_rows(right.X, columns)
            if i is None and j is None:
                points = prepare(kernel, Y)
                matrix[np.ix_(rows, columns)] = points.matrix(points.like(X))
            else:
                matrix[np.ix_(rows, columns)] = kernel._partial(X, Y, i, j)
    return matrix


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
