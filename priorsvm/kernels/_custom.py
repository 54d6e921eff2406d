"""Kernels that a user supplies: a function, a subclass, or a matrix. Their answers are checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from priorsvm._data.table import Matrix, dense
from priorsvm.exceptions import InputError
from priorsvm.kernels._algebra import Kernel


class Custom(Kernel):
    """A function of two row matrices that returns their kernel matrix.

    It may be called from several threads at once. It is refused if found not to be symmetric and
    positive semidefinite, and a model that holds it cannot be saved.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return _checked("kernel", self.function(X, Y), X, Y)

    def _derivative(self, X: Matrix, Y: Matrix, i: int | None, j: int) -> np.ndarray:
        kernel = self.function
        if not isinstance(kernel, Kernel) or type(kernel).derivative is Kernel.derivative:
            raise InputError(
                f"The kernel {kernel!r} has no derivative, so F has no exact slope. Define the "
                "method `derivative` in a subclass of Kernel, or compare F at two sets of rows."
            )
        return _checked("The kernel's derivative", kernel.derivative(X, Y, i, j), X, Y)

    def _is_mercer(self) -> bool:
        return False


def _checked(source: str, answer: Any, X: Matrix, Y: Matrix) -> np.ndarray:
    matrix = np.array(dense(answer), dtype=np.float64)
    if matrix.shape != (X.shape[0], Y.shape[0]):
        raise InputError(
            f"{source} returned shape {matrix.shape} for {X.shape[0]} and {Y.shape[0]} rows. "
            "It must take two matrices of rows and return one value for each pair."
        )
    if not np.isfinite(matrix).all():
        raise InputError(f"{source} returned NaN or infinity. It must be finite on all rows.")
    return matrix


class Tabulated(Kernel):
    """A kernel whose values have been computed already. A row is just its number in the matrix."""

    def __init__(self, gram: np.ndarray, is_checked: bool = False) -> None:
        self.gram = gram
        self.is_checked = is_checked

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return "precomputed"

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.gram[np.ix_(row_numbers(X), row_numbers(Y))]

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self.gram.diagonal()[row_numbers(X)]

    def _is_mercer(self) -> bool:
        return self.is_checked


def numbered_rows(count: int) -> np.ndarray:
    """The rows that a `Tabulated` kernel takes."""
    return np.arange(count, dtype=float)[:, None]


def row_numbers(X: np.ndarray) -> np.ndarray:
    """Undoes `numbered_rows`."""
    return X[:, 0].astype(np.intp)
