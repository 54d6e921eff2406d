"""The hinge loss for every pair of classes, on one stored kernel matrix.

Small problems spend most of their time outside the solver's steps. Here the kernel is computed
once for all pairs, and each pair takes a few calls of the compiled steps and one certificate.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorsvm._problem.certificate import Tally, best_offset
from priorsvm._problem.definition import Problem, Solution
from priorsvm._runtime.simd import aligned
from priorsvm._solvers.smo import PADDING, solve_by_pairs
from priorsvm._solvers.working_set import NAME
from priorsvm.kernels._points import prepare
from priorsvm.kernels._span import Expansion, require_mercer

MOST_ROWS = 1024  # in a pair; positions must fit in a tag, of `simd.TAG_BITS`
_VIOLATIONS = (1, 0.1, 1e-2, 1e-3)  # in turn, as multiples of the tolerance
_STEPS_PER_ROW = 20  # beyond these, another solver will do better
_NO_SLOPES = np.empty(0)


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
        is_plain = problem.loss.is_piecewise_linear and problem.offset and not problem.one_norm
        if not is_plain or problem.hard_margin or problem.landmarks is not None:
            return False
        sizes = np.sort(np.bincount(problem.rows.y.astype(np.intp)))
        return sizes[-2:].sum() <= MOST_ROWS

    def solve(self, first: int, second: int, tol: float) -> tuple[Solution, np.ndarray] | None:
        """The solution and the positions of its rows, unless the steps fall short of `tol`."""
        at = np.concatenate([self.members[first], self.members[second]])
        rows = self.problem.rows.take(at)
        rows = replace(rows, y=np.where(rows.y == first, 1.0, -1.0))
        problem = replace(self.problem, rows=rows)
        K = self._matrix(first, second)
        low = np.minimum(rows.y * rows.cost, 0)
        high = np.maximum(rows.y * rows.cost, 0)
        c = np.zeros(len(rows))
        f = np.zeros(len(rows))
        gradient = aligned((len(K),), K.dtype)
        steps = 0
        for violation in _VIOLATIONS:
            gradient[:] = 0
            gradient[: len(rows)] = rows.y * rows.margin - f
            most_steps = _STEPS_PER_ROW * len(rows)
            steps += solve_by_pairs(K, gradient, c, low, high, violation * tol, most_steps)
            support = np.flatnonzero(c)
            f = c[support] @ K[support, : len(rows)]
            function = Expansion.of(problem.kernel, rows.X, c)
            b, objective, gap = self._certificate(problem, c, f)
            if gap <= tol:
                return Solution(function, b, _NO_SLOPES, np.abs(c), objective, gap, NAME, steps), at
        return None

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

    def _certificate(
        self, pair: Problem, c: np.ndarray, f: np.ndarray
    ) -> tuple[float, float, float]:
        """The best offset, the objective and the gap."""
        rows = pair.rows
        b = best_offset(pair, f, 0.0, _NO_SLOPES)
        tally = Tally.of(rows, pair.loss, f, rows.shortfall(f, b, _NO_SLOPES), np.abs(c))
        penalty = float(c @ f) / 2
        doubt = np.finfo(float).eps * self.problem.largest_kernel_value * float(c @ c)
        return b, *tally.certify(penalty, penalty, self.problem.kappa, _NO_SLOPES, doubt)
