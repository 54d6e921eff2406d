"""The kernel interface, and sums, products and multiples of kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from priorsvm._data.checks import check_number
from priorsvm._data.table import Matrix
from priorsvm._runtime.threads import spans


class Kernel(BaseEstimator, ABC):
    """Base of all kernels. Use `Custom` for a function of your own."""

    def __call__(self, X: Any, Y: Any = None) -> np.ndarray:
        """The matrix of K(x, y) over the rows of `X` and `Y`. `gamma="scale"` means 1/columns."""
        X, Y = (
            sparse.csr_array(rows, dtype=float)
            if sparse.issparse(rows)
            else np.asarray(rows, float)
            for rows in (X, X if Y is None else Y)
        )
        return self._resolved(1 / X.shape[1], X.shape[1])._matrix(X, Y)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, other) if isinstance(other, Real) else NotImplemented

    __rmul__ = __mul__

    @abstractmethod
    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray: ...

    def _resolved(self, scale: float, columns: int) -> Kernel:
        """A checked copy in which every parameter is a number; `scale` is `gamma="scale"`."""
        return self

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return np.concatenate(
            [self._matrix(X[at], X[at]).diagonal() for at in spans(X.shape[0], 64)]
        )

    def _parts(self) -> list[tuple[float, Kernel]]:
        """The kernel as a weighted sum, so that each part can take its own fast route."""
        return [(1.0, self)]

    def _is_mercer(self) -> bool:
        """Whether the kernel is positive semidefinite by construction."""
        return True


class _Pair(Kernel):
    _combine: Any

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.first = first
        self.second = second

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self._combine(self.first._matrix(X, Y), self.second._matrix(X, Y))

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self._combine(self.first._diagonal(X), self.second._diagonal(X))

    def _resolved(self, scale: float, columns: int) -> Kernel:
        return type(self)(*(part._resolved(scale, columns) for part in (self.first, self.second)))

    def _is_mercer(self) -> bool:
        return self.first._is_mercer() and self.second._is_mercer()


class Sum(_Pair):
    _combine = np.add

    def _parts(self) -> list[tuple[float, Kernel]]:
        return self.first._parts() + self.second._parts()


class Product(_Pair):
    _combine = np.multiply


class Scaled(Kernel):
    def __init__(self, kernel: Kernel, factor: float) -> None:
        self.kernel = kernel
        self.factor = factor

    def _matrix(self, X: Matrix, Y: Matrix) -> np.ndarray:
        return self.factor * self.kernel._matrix(X, Y)

    def _diagonal(self, X: Matrix) -> np.ndarray:
        return self.factor * self.kernel._diagonal(X)

    def _resolved(self, scale: float, columns: int) -> Kernel:
        factor = check_number("A kernel's factor", self.factor, above=0)
        return Scaled(self.kernel._resolved(scale, columns), factor)

    def _parts(self) -> list[tuple[float, Kernel]]:
        return [(self.factor * weight, part) for weight, part in self.kernel._parts()]

    def _is_mercer(self) -> bool:
        return self.kernel._is_mercer()
