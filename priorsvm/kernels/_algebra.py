"""The kernel interface, and sums, products and multiples of kernels."""

from __future__ import annotations

from abc import ABC
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from priorsvm._data.checks import check_number
from priorsvm._data.table import Matrix
from priorsvm._parallel import batch_slices
from priorsvm.exceptions import InputError

if TYPE_CHECKING:
    from priorsvm.kernels._learned import Teacher

_DIAGONAL_BLOCK = 64


class Kernel(BaseEstimator, ABC):
    """Base of all kernels. A kernel of your own defines `__call__`, and perhaps `derivative`.

    As in scikit-learn, the constructor stores each argument under its own name. Both methods get
    encoded rows, which are sparse if the table is, and may be called from several threads at once.

    Examples
    --------
    >>> class Quadratic(Kernel):
    ...     def __call__(self, X, Y):
    ...         return (1 + X @ Y.T) ** 2
    >>> (2 * Quadratic())([[1, 2]]).tolist()
    [[72.0]]
    """

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        """The matrix of K(x, y) over the rows of `X` and `Y`. `gamma="scale"` means 1/columns."""
        X = _as_rows(X)
        Y = X if Y is None else _as_rows(Y)
        return self._with_numbers(1 / X.shape[1], X.shape[1])._matrix(X, Y)

    def derivative(self, X: Any, Y: Any, x_column: int | None, y_column: int) -> np.ndarray:
        """The matrix of ∂K(x, y)/∂y_j over the rows of `X` and `Y`, where j is `y_column`.

        Unless `x_column` is None, it is differentiated by that column of x as well. `Model.slope`
        needs this method, and nothing else does.
        """
        X = _as_rows(X)
        kernel = self._with_numbers(1 / X.shape[1], X.shape[1])
        return kernel._derivative(X, _as_rows(Y), x_column, y_column)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        raise InputError(
            f"The kernel {type(self).__name__} must define __call__(self, X, Y), which returns "
            "the matrix of K(x, y) over the rows of X and Y."
        )

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        raise InputError(
            f"The kernel {self!r} has no derivative, so F has no exact slope. Use a smooth kernel "
            'such as "rbf", or compare F at two sets of rows.'
        )

    def _partial(self, X: Matrix, Y: Matrix, i: int | None, j: int | None) -> np.ndarray:
        """K, differentiated by x_i and by y_j. None stands for no derivative on that side."""
        if j is not None:
            return self._derivative(X, Y, i, j)
        if i is not None:
            return self._derivative(Y, X, None, i).T
        return self._matrix(X, Y)

    def _resolved(self, scale: float, columns: int) -> Kernel:
        """The kernel to compute with. `scale` is the value of `gamma="scale"`."""
        own_values = type(self).__call__ is not Kernel.__call__
        if own_values or type(self).derivative is not Kernel.derivative:
            from priorsvm.kernels._custom import Custom

            # No fast route may assume a formula that has been replaced.
            return Custom(self._copy())
        return self._with_numbers(scale, columns)

    def _copy(self) -> Kernel:
        """A copy, so that later changes to the caller's kernel leave a fitted model alone."""
        try:
            return clone(self)
        except (AttributeError, RuntimeError) as error:
            raise InputError(
                f"The constructor of {type(self).__name__} must store each argument unchanged "
                f"under its own name, as in scikit-learn: {error}"
            ) from None

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        """A checked copy in which every parameter is a number."""
        return self

    def _is_unlearned(self) -> bool:
        """Whether some part of it has yet to be learned from labels."""
        return False

    def _taught(self, teacher: Teacher) -> Kernel:
        """The kernel with every such part learned."""
        return self

    def _diagonal(self, X: Matrix) -> np.ndarray:
        blocks = batch_slices(X.shape[0], _DIAGONAL_BLOCK)
        return np.concatenate([self._matrix(X[at], X[at]).diagonal() for at in blocks])

    def _formula(self) -> str | None:
        """What stands to the right of "K(x, x′) =", if that is short."""
        return None

    def _parts(self) -> list[tuple[float, Kernel]]:
        """The kernel as a weighted sum, so that each part can take its own fast route."""
        return [(1.0, self)]

    def _is_mercer(self) -> bool:
        """Whether the kernel is positive semidefinite by construction."""
        return True


def _as_rows(rows: ArrayLike) -> Matrix:
    return sparse.csr_array(rows, dtype=float) if sparse.issparse(rows) else np.asarray(rows, float)


class _Pair(Kernel):
    _combine: ClassVar[np.ufunc]

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.first = first
        self.second = second

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self._combine(self.first._matrix(X, Y), self.second._matrix(X, Y))

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self._combine(self.first._diagonal(X), self.second._diagonal(X))

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        return type(self)(*(part._resolved(scale, columns) for part in (self.first, self.second)))

    def _is_mercer(self) -> bool:
        return self.first._is_mercer() and self.second._is_mercer()

    def _is_unlearned(self) -> bool:
        return self.first._is_unlearned() or self.second._is_unlearned()

    def _taught(self, teacher: Teacher) -> Kernel:
        return type(self)(self.first._taught(teacher), self.second._taught(teacher))


class Sum(_Pair):
    """`first + second`."""

    _combine = np.add

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        return self.first._derivative(X, Y, i, j) + self.second._derivative(X, Y, i, j)

    def _parts(self) -> list[tuple[float, Kernel]]:
        return self.first._parts() + self.second._parts()


class Product(_Pair):
    """`first * second`."""

    _combine = np.multiply

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        # The product rule: each derivative falls on one factor or on the other.
        shares_of_x = [(None, None)] if i is None else [(i, None), (None, i)]
        terms = [
            self.first._partial(X, Y, i_first, j_first)
            * self.second._partial(X, Y, i_second, j_second)
            for i_first, i_second in shares_of_x
            for j_first, j_second in [(j, None), (None, j)]
        ]
        return np.sum(terms, axis=0)


class Scaled(Kernel):
    """`factor * kernel`."""

    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel = kernel
        self.factor = factor

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.factor * self.kernel._matrix(X, Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self.factor * self.kernel._diagonal(X)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        return self.factor * self.kernel._derivative(X, Y, i, j)

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        factor = check_number("A kernel's factor", self.factor, above=0)
        return Scaled(self.kernel._resolved(scale, columns), factor)

    def _parts(self) -> list[tuple[float, Kernel]]:
        return [(self.factor * weight, part) for weight, part in self.kernel._parts()]

    def _is_mercer(self) -> bool:
        return self.kernel._is_mercer()

    def _is_unlearned(self) -> bool:
        return self.kernel._is_unlearned()

    def _taught(self, teacher: Teacher) -> Kernel:
        return Scaled(self.kernel._taught(teacher), self.factor)
