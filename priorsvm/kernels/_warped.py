"""Kernels on re-expressed columns, and an additive one. Tuned models of release 0.1 hold them."""

import numpy as np

from priorsvm._data.table import Matrix, dense
from priorsvm.kernels._algebra import Kernel


class Warped(Kernel):
    """A kernel on rows whose leading columns each pass through a piecewise-linear map."""

    def __init__(self, kernel: Kernel, knots: list[np.ndarray]) -> None:
        self.kernel = kernel
        self.knots = knots  # for each column, a row of inputs above a row of outputs

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"Warped({self.kernel!r})"

    def warp(self, X: Matrix) -> np.ndarray:
        X = np.array(dense(X))
        for column, (inputs, outputs) in enumerate(self.knots):
            X[:, column] = np.interp(X[:, column], inputs, outputs)
        return X

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.kernel._matrix(self.warp(X), self.warp(Y))

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self.kernel._diagonal(self.warp(X))

    def _with_numbers(self, scale: float, columns: int) -> Kernel:
        return Warped(self.kernel._resolved(scale, columns), self.knots)


class Additive(Kernel):
    """Σ exp(−(x_j − y_j)²/2) over the leading columns: a smooth effect of each, no interactions."""

    def __init__(self, columns: int) -> None:
        self.columns = columns

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        matrix = np.zeros((X.shape[0], Y.shape[0]))
        for x, y in zip(X[:, : self.columns].T, Y[:, : self.columns].T, strict=True):
            matrix += np.exp(np.subtract.outer(x, y) ** 2 / -2)
        return matrix

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.full(X.shape[0], float(self.columns))
