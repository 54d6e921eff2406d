"""The hinge loss for every pair of classes, on one stored kernel matrix.

The kernel is computed once for all pairs, and each pair is solved by `stored_matrix`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._problem.definition import Problem, Solution
from priorsvm._solvers.smo import PADDING
from priorsvm._solvers.stored_matrix import is_plain, solve_stored
from priorsvm.kernels._points import prepare
from priorsvm.kernels._simd import aligned
from priorsvm.kernels._span import require_mercer

MOST_ROWS = 1024  # in a pair; positions must fit in a tag, of `simd.TAG_BITS`


class StoredPairs:
    """For a problem whose `rows.y` are positions among the classes."""

    def __init__(self, problem: Problem) -> None:
        problem.require_computable()
        require_mercer(problem.kernel, problem.rows.X)
        self.problem = problem
        y = problem.rows.y
        self.members = [np.flatnonzero(y == each) for each in np.unique(y)]
        points = prepare(problem.kernel, problem.rows.X)
        self._points = [points.take(rows) for rows in self.members]
        self._within = [own.matrix(own) for own in self._points]

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether it is the plain SVM, and no two classes together are too large."""
        if not is_plain(problem):
            return False
        sizes = np.sort(np.bincount(problem.rows.y.astype(np.intp)))
        return sizes[-2:].sum() <= MOST_ROWS

    def solve(self, first: int, second: int, tol: float) -> tuple[Solution, np.ndarray] | None:
        """The solution and the positions of its rows, unless the steps fall short of `tol`."""
        at = np.concatenate([self.members[first], self.members[second]])
        rows = self.problem.rows.take(at)
        rows = replace(rows, y=np.where(rows.y == first, 1.0, -1.0))
        problem = replace(self.problem, rows=rows)
        solution = solve_stored(problem, self._matrix(first, second), tol)
        return (solution, at) if solution.gap <= tol else None

    def _matrix(self, first: int, second: int) -> np.ndarray:
        """The kernel on the first class's rows and then the second's, padded with zeros."""
        split = len(self.members[first])
        size = split + len(self.members[second])
        padded = size + -size % PADDING
        K = aligned((padded, padded), np.dtype(float))
        K[size:] = 0
        K[:, size:] = 0
        K[:split, :split] = self._within[first]
        K[split:size, split:size] = self._within[second]
        K[:split, split:size] = between = self._points[second].matrix(self._points[first])
        K[split:size, :split] = between.T
        return K
