"""Rows prepared for one kernel: its matrices and weighted sums, threaded and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np

from priorsvm._data.table import Matrix, take_rows
from priorsvm._parallel import batch_slices, thread_map
from priorsvm.kernels._algebra import Kernel
from priorsvm.kernels._families import Linear
from priorsvm.kernels._fused import fused
from priorsvm.kernels._prepared import Index, Points
from priorsvm.kernels._warped import Warped

# The pieces in which numpy works, so that its temporary arrays stay small.
_VALUES_PER_MATRIX_TASK = 2**17
_LEAST_CENTRES_PER_TASK = 16
_VALUES_PER_SUM_TASK = 2**19
_CENTRES_AT_A_TIME = 1024


def prepare(kernel: Kernel, X: Matrix) -> Points:
    """The rows of X in the fastest form that is accurate for this kernel."""
    parts = kernel._parts()
    if parts != [(1.0, kernel)]:
        return _Summed([(weight, prepare(part, X)) for weight, part in parts])
    if isinstance(kernel, Warped):
        return _WarpedPoints(kernel, prepare(kernel.kernel, kernel.warp(X)))
    if isinstance(kernel, Linear):
        return _Linear(kernel, X)
    points = fused(kernel, X)
    return _Plain(kernel, X) if points is None else points


class _Plain(Points):
    """Any kernel on any rows, through the kernel's own matrix."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.kernel = kernel
        self.X = X

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: Index) -> Points:
        return self.like(take_rows(self.X, rows))

    def like(self, X: Matrix) -> Points:
        return type(self)(self.kernel, X)

    def matrix(self, centres: _Plain) -> np.ndarray:
        if not len(self) or not len(centres):
            return np.empty((len(centres), len(self)))
        parts = batch_slices(
            len(centres), _VALUES_PER_MATRIX_TASK // len(self) + _LEAST_CENTRES_PER_TASK
        )
        return np.vstack(thread_map(lambda at: self.kernel._matrix(centres.X[at], self.X), parts))

    def times(self, centres: _Plain, coef: np.ndarray) -> np.ndarray:
        chunks = [
            (centres.X[at], coef[at]) for at in batch_slices(len(centres), _CENTRES_AT_A_TIME)
        ]
        sums = np.zeros(len(self))

        def add(at: slice) -> None:
            rows = self.X[at]
            for chunk, weights in chunks:
                sums[at] += self.kernel._matrix(rows, chunk) @ weights

        values_per_row = min(len(centres) + 1, _CENTRES_AT_A_TIME)
        thread_map(add, batch_slices(len(self), _VALUES_PER_SUM_TASK // values_per_row))
        return sums


class _Linear(_Plain):
    """A weighted sum of linear kernels is one weight vector, and needs no matrix."""

    def times(self, centres: _Plain, coef: np.ndarray) -> np.ndarray:
        return self.X @ (centres.X.T @ coef)


class _Summed(Points):
    """A weighted sum of kernels, with the rows prepared for each in its own way."""

    def __init__(self, parts: list[tuple[float, Points]]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        _, first = self.parts[0]
        return len(first)

    def take(self, rows: Index) -> Points:
        return _Summed([(weight, part.take(rows)) for weight, part in self.parts])

    def like(self, X: Matrix) -> Points:
        return _Summed([(weight, part.like(X)) for weight, part in self.parts])

    def matrix(self, centres: _Summed) -> np.ndarray:
        terms = (weight * part.matrix(other) for weight, part, other in self._beside(centres))
        return cast(np.ndarray, sum(terms))

    def times(self, centres: _Summed, coef: np.ndarray) -> np.ndarray:
        terms = (weight * part.times(other, coef) for weight, part, other in self._beside(centres))
        return cast(np.ndarray, sum(terms))

    def _beside(self, centres: _Summed) -> Iterator[tuple[float, Points, Points]]:
        """Each kernel's weight, points and centres."""
        for (weight, part), (_, other) in zip(self.parts, centres.parts, strict=True):
            yield weight, part, other


class _WarpedPoints(Points):
    """Rows that are warped once, and then prepared for the inner kernel."""

    def __init__(self, kernel: Warped, inner: Points) -> None:
        self.kernel = kernel
        self.inner = inner

    def __len__(self) -> int:
        return len(self.inner)

    def take(self, rows: Index) -> Points:
        return _WarpedPoints(self.kernel, self.inner.take(rows))

    def like(self, X: Matrix) -> Points:
        return _WarpedPoints(self.kernel, self.inner.like(self.kernel.warp(X)))

    def matrix(self, centres: _WarpedPoints) -> np.ndarray:
        return self.inner.matrix(centres.inner)

    def times(self, centres: _WarpedPoints, coef: np.ndarray) -> np.ndarray:
        return self.inner.times(centres.inner, coef)
